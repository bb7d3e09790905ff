"""The egglog e-graph itself, on a thread or in a process of its own. Nothing else imports egglog.

It imports `terms`, `rules.dsl` and `egraph.facts`.
"""
