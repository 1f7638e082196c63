"""The columns that `detect` finds personal, and the keys of `*.key`, followed through a statement.

This is a pass of its own, after the one for listed fields, so it masks and never refuses. `tables` has what is known
of each table, from its names and from the sample that `samples` reads. `following` makes the pass, with the rules in
`rules`, and gives a `result`. `detector` does all that for one session.
"""
