"""HTTP/1.1, and the APIs that run over it.

`handler` reads each request from a tunnel or the listener, and finds its `session`. There the `adapter` of the target's
kind serves it through an `exchange`: it describes the request for the gate (`describe`, `writes`), forwards it through
`upstream`, and has `responses` or `websocket` mask what comes back. The base adapter knows only methods and paths. The
others are in `kinds`, which parse JSON with `strict_json`, a long text through `sliced_json`.
"""
