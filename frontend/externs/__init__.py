"""Leaving to Python whatever needs no derivative and cannot be compiled.

While tracing, `fallback.py` decides what is left, and `calling.py` writes the *extern* that calls Python, at a *site*.
At run time, `session.py` answers the kernel. It imports `frontend.boundary` and whatever that may import.

Note [Learning]. The type of an extern's result is learnt from a real call. Until then the trace ends at the site. When
the program gets there, Python makes the call, notes the *outcome*, and ends the kernel with `Relearn`. The program is
then traced again, with a branch for each outcome that the site has had, and run again from its start. The same happens
whenever a site has a new outcome.

Note [The journal]. Code may run more than once: after a `Relearn` or a failure, in a checkpointed loop, in the reverse
of a recursion, for each column of a Jacobian, or beside a tie. Python must not, so it keeps every outcome until the
call ends. The kernel counts the calls of each site in a stream (Note [Streams]), and a count that Python has seen gets
the same answer. A new trace numbers its sites anew, so its calls are matched with earlier ones by their line, their
callee and the objects that they are given. A function with a custom derivative is taken to be pure, and has no journal.
"""
