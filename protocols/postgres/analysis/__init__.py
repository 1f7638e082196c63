"""Reads PostgreSQL's SQL for `describe`.

`parsing` splits text into statements with the server's own grammar, once `tokens` has seen that it is safe to.
`statements`, `definitions`, `queries` and `expressions` translate a tree into the form that `protocols.sql` follows.
`catalogue` asks the server what the names mean (`lookups`); `functions` and `settings` say which are harmless.
"""
