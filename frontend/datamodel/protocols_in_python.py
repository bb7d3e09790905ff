# mypy: ignore-errors
"""Python's protocols for context managers and iterators, written as generators."""


def giving(result):
    yield result


def suppressing(exceptions):
    try:  # noqa: SIM105
        yield
    except exceptions:
        pass
