"""What a running kernel knows of its call, on either back end.

A frame is an array of words. It starts with the call's context, and then comes the kernel's `fault`.
"""

DONE, FAILED, NO_MEMORY, TOO_DEEP, TOO_LARGE, INTERRUPTED = range(6)  # How a function ends.
STATUS, REFUSED_BYTES, EXCEPTION, STACK_LIMIT = range(4)  # The words of a context.
# The direct route holds STACK_LIMIT inverted, so that the first recursive call finds the stack full and looks it up.
# These are for Note [Polling]. On a loop's threads, STOP is the address of a word that tells them all to stop.
WORK, LAST_CHECK, HEARS_SIGNALS, STOP = range(4, 8)
FIRST_BLOCK, ALLOCATIONS = range(8, 10)  # For the direct route's heap.
STACK_START, CHUNK = range(10, 12)  # For the Numba back end.
CONTEXT_WORDS = 12
