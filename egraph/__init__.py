"""Running the rules: a program goes into egglog as facts, and the cheapest equal program comes out.

`runs` is the way in. One *run* of the e-graph states a program (`facts`, `activity`), applies rules to it under
limits (`saturate`, `engine`), and reads a program back (`extraction`). `questions` asks the rules about small trees
instead. The mathematics is all in the rule files: this package only numbers, schedules and chooses.

It imports `terms`, `passes` and `rules`.
"""
