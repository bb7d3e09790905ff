"""The built-in rule files, and the language that they are written in."""
