"""The kind `mcp`: the Model Context Protocol over streamable HTTP, with a handshake or without.

`wire` reads JSON-RPC, and `describe` makes an action of each message. A `call` forwards one, has `answers` mask what
comes back, and gives that to its `outlet`. `mirrors` checks the headers that repeat the body, and `seals` binds the
target's ids to a user. `stdio` turns lines into the same HTTP requests.
"""
