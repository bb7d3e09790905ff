"""What the two back ends share with the functions that they compile.

That is the decorators by which a function says how a call of it is compiled, and the pieces of LLVM's IR for writing
one. It imports nothing else of satgrad.
"""
