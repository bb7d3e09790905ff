"""The term language: types, programs, and how to build, print, verify and interpret them.

It imports nothing else of satgrad.
"""
