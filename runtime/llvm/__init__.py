"""The direct route from the text of a kernel to machine code.

`entry.py` is the way in. It has `module.py` translate each function through `statements.py` and `expressions.py`, and
`linker.py` optimises and loads the result. This imports the runtime's other folders, but for `numba`.

Note [The kernels' Python]. A kernel is Numba source, but Numba takes longer to start than the rest of a compilation
does. So its syntax tree goes straight to LLVM, through Numba's own binding, llvmlite. The text keeps to:

- bools, 64-bit ints that wrap, floats that never raise, arrays of those, and tuples;
- assignment, `if`, `while`, `for` over a `range`, `break`, `continue` and `return`;
- in the kernel itself, `for` over `on_threads`, as `text/outlining.py` says;
- `try` around an allocation, whose one handler runs if there is no memory;
- `raise OverflowError(BEYOND_32_BITS)`, for a size beyond LAPACK's integers;
- calls by position: of the module's functions, of those marked in `ir/marks.py`, and of those in `library.py`.

A variable is assigned on every path to its use. Where paths meet, it gets the widest of its types.
"""
