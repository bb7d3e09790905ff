"""Operations on whole arrays, each declared with its shapes, its routine and its derivative."""
