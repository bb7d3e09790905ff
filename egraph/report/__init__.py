"""What a user can see of an e-graph: a script that egglog runs by itself, and a sketch to draw.

It imports the rest of `egraph`.
"""
