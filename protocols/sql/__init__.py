"""Follows masked columns through SQL, whatever the dialect.

A dialect translates a statement into `form` and supplies a `schema.Catalogue`. `lineage.follow` walks the form
(`queries`, `expressions`, `writes`, with names found in a `scope`), working out a `values.Value` for everything that
is computed. `findings` holds what may be done with a masked value, and collects the effects, leaks and doubts from
which the dialect makes an `analysis.Analysis`.

For the write-back guard, `assignments` notes which parts of a statement go into each column, and `stored` gives them
their values. `loading` does the same for the rows of a file, which `delimited` reads.
"""
