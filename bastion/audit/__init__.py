"""The evidence: events, and the signed log that they end up in.

The `logger` masks an `event` and writes it to this process's `journal` before its action is forwarded. `transactions`
stores an event together with the change that it describes. The `sealer` moves both kinds into the one `log` in the
database, which is a `merkle` tree with a signed `checkpoint`, and updates the `index` of sessions and recordings.
`verify` checks it all again, `bundler` exports it for `verify_bundle`, and `retention` erases what is old.

`event_copies` keeps in a shared database the events that must outlive a node's disk. `login_refusals` bounds what
strangers can have logged, and `unsealed` tells a reader who cannot seal what the log still lacks.
"""
