"""Reads MySQL's and MariaDB's statements into the neutral form, and their catalogue into relations.

`tokens` cuts text up as the server does, and `splitting` finds where a statement ends. `statements` reads the outline
of each from a `cursor`, with `writes`, `definitions`, `settings` and `showing`. Queries and expressions are respelt by
`plain`, so that sqlglot meets no name, literal or comment of the user's, and `queries` and `expressions` translate its
tree. Whatever is not listed in one of them raises `Unclear`, and is not understood.
"""
