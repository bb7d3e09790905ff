"""Analyses that read a program and leave it unchanged: its schedule, index bounds, shapes and dependences.

They import only `terms`.
"""
