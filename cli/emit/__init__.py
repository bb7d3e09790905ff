"""`--emit python`: writing a kernel and its support as a module that needs no satgrad.

`standalone.py` puts the module together from the kernel's source, a public function that `glue.py` writes, and the
definitions that `support.py` copies out of satgrad. Those of the files named `carried_*.py` run only as such copies.

Note [Modules under Numba]. The public function is `register_jitable`, so one text serves callers in Python and in
Numba. Each helper that it calls has an `overload`, which does the common case in machine code. For a failure or a tie
it calls the helper itself in `objmode`, so both kinds of caller get the same exception or limit. The caller's machine
code may be cached, which sets two rules. No compiled function is passed as a value, since that would be an address.
And a function with an `objmode` block names only plain functions, since Numba pickles it with all that it names.

It imports `api`, the folders below it, and the command's arguments.
"""
