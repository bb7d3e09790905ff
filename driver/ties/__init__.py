"""Compiling and running the extra kernels that check a derivative at a tie. See Note [Ties].

`passes/ties` transforms the programs, and `runtime/ties` judges their numbers. This imports both, and `pipeline.py`.
"""
