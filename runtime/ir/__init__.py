"""What the translator in `runtime.llvm` shares with the functions that it translates.

That is how values are held in LLVM's IR, and the decorators by which a function says how a call of it is compiled.
It imports nothing else of satgrad.
"""
