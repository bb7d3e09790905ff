"""Library functions written again in plain Python, which is traced in place of a call of the original.

These functions never run as Python. The tracer reads them as it reads a user's, so they get their derivatives, and
every optimisation, with no further work. To add one, write it with the library's own signature, and decorate it with
`@defines(np.name)`, or with the dotted name as a string if its module is slow to import. A few intrinsics say what
plain NumPy cannot: `require` raises what the library would, `refuse_if` declines a case, `known` needs a value while
tracing, and `held` stops a derivative.

It imports the intrinsics of `frontend.libraries`.
"""
