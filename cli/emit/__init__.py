"""`--emit python`: writing a kernel and its support as a module that needs no satgrad.

It imports `api`, the folders below it, and the command's arguments.
"""
