"""The term language: types, programs, and the bookkeeping passes over them."""
