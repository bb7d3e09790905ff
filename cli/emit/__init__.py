"""`--emit python`: writing a kernel and its support as a module that needs no satgrad.

`standalone.py` puts the module together from the kernel's source, a public function that `glue.py` writes, and the
definitions that `support.py` copies out of satgrad.

It imports `api`, the folders below it, and the command's arguments.
"""
