"""Analysis of SQL in any dialect: what a statement does, and where masked columns go in it.

A dialect translates a statement into `ir`, and answers for its names through a `catalogue.LazyCatalogue`.
`lineage.follow` evaluates the IR (`queries`, `relations`, `expressions`, `writes`), resolving names in a `scope` and
giving everything a `values.Value`. `findings` has the rules for masked values, with `side_channels` and `edits`, and
collects effects, leaks and doubts. The handler gets these as an `analysis.Analysis`. `messages` cleans errors.

`plans` keeps one analysis for each shape of statement. `collapsing` leaves out of a long one the repeated items that
`list_items` finds.

For the write-back guard, `assignments` notes which parts of a statement go into each column, and `stored` gives them
their values. `loading` does the same for the rows of a file, which `delimited` reads.
"""
