"""Translation of PostgreSQL's SQL into the IR of `protocols.sql`, for `describe`.

`parsing` splits text into statements with the server's own grammar, once `tokens` has found that safe.
`statements`, `definitions`, `queries` and `expressions` translate a `tree`. `catalogue` asks the server what the names
mean, with the queries in `lookups`. `functions` and `settings` say which of those are harmless.
"""
