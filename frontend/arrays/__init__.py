"""Operations on whole arrays, NumPy's subscripts, and lists whose length only the run knows.

All of them become loops over single elements. It imports `frontend.core`.
"""
