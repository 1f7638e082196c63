"""Translation of MySQL's and MariaDB's SQL into the IR of `protocols.sql`, for `describe`.

`tokens` cuts text up as the server does, and finds where a statement ends. `statements` parses its outline from a
`cursor`, with `writes`, `definitions`, `settings`, `loading` and `show`. `normalise` rewrites each query so that
sqlglot meets no name, literal or comment of the user's, and `queries` and `expressions` translate the `tree`. Whatever
none of them lists raises `NotUnderstood`. `catalogue` asks the server what the names mean (`facts`, `relations`).
"""
