"""What `.inspect()` shows of a compilation: its explanation, and a page of HTML.

It imports the driver and the stages below it.
"""
