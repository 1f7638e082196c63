"""PostgreSQL.

`handler` takes a client through `startup` and logs in `upstream`. Then `requests` has each statement described
(`describe`) and asks the gate, while `replies` matches the server's messages to what was asked, and passes rows
(`cells`, `copy`) and errors (`notices`) through their permits. `wire` is the message format.
"""
