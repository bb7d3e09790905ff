"""HTML and SVG as strings. Text is escaped unless it is `Markup`, so a user's text cannot become a tag."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TypeAlias

Content: TypeAlias = "str | int | Iterable[Content] | None"


class Markup(str):
    """Text that is already markup."""


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """In an attribute's name, `_` stands for `-`, and is dropped at the end. None leaves an attribute out."""
    given = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items() if value is not None}
    listed = "".join(f' {key}="{_escaped(value)}"' for key, value in given.items())
    return Markup(f"<{name}{listed}>{_rendered(content)}</{name}>")


def _rendered(content: Content) -> str:
    if content is None or isinstance(content, Markup):
        return content or ""
    return _escaped(content) if isinstance(content, str | int) else "".join(map(_rendered, content))


def _escaped(value: object) -> str:
    text = str(round(value, 1) if isinstance(value, float) else value)
    return html.escape(text.encode(errors="backslashreplace").decode())  # A file's name need not be Unicode.
