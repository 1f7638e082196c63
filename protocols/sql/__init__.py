"""Follows masked columns through SQL, whatever the dialect.

A dialect translates a statement into `form` and supplies a `schema.Catalogue`. `lineage.follow` walks the form
(`queries`, `expressions`, `writes`, with names found in a `scope`), working out a `values.Value` for everything that
is computed. `findings` holds what may be done with a masked value, and collects the effects, leaks and doubts from
which the dialect makes an `analysis.Analysis`.
"""
