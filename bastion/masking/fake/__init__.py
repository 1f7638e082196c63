"""The style `fake`: keyed, repeatable stand-ins that are valid where the real values are.

Every value belongs to one *class* of values that have its form: valid CPFs, numbers of its magnitude, texts with its
length and punctuation. Its stand-in is its image under a keyed `permutation` of that class, which `ff1` provides. The
classes do not overlap, so different values get different stand-ins, and they do not depend on the column, so equal
values get equal ones. `stand_ins` finds a value's class among those in `text`, `numbers` and `times`, and `cells` does
so for a column's type, and `documents` for JSON. `shown` notes what a user has seen, for the write-back guard.
"""
