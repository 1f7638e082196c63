"""PostgreSQL, on the session of `protocols.database`.

`handler` takes a client through `startup` and logs in `upstream`. Then `requests` reads the client (with `extended` and
`copy_in`), and `binder` has each statement described (`describe`, with `internal_queries`) and asks the gate. `replies`
matches the server's messages to the `pending` requests, and passes rows through an `execution` (decoded by `cells` or
`copy`) and errors through `notices`. A statement whose shape has a plan (`shapes`) goes by `flights` instead, as one
`flight`. `wire` is the message format, and `framing` has its inner loops.
"""
