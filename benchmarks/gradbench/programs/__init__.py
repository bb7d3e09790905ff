"""GradBench's problems in plain Python and NumPy."""
