"""SSH, toward clients and toward targets.

The `listener` takes a connection through `login`; `authenticator` is what both ask of the core. The `router` then sends
each channel to a verb (`verb_channel`), the `menu`, a tunnel, a ProxyJump (`jump`) or a `session` on a target, which
logs in there through `upstream`. The `handler` has the channel's request described (`describe`, `paths`), gets a permit
and runs one of the `pumps`, or for files `sftp`, `scp` or `rsync`.

A keystroke arrives in `Channel.receive`. `MaskedPump.inbound` reads it through `inputs.TerminalInput`, notes it with
`StreamResult.typed` and writes it to the target's channel. `PumpContext.from_target` takes the echo from that channel,
has `StreamResult.feed` mask and record it, and writes what that returns to the client's channel.

asyncssh does key exchange, encryption and authentication. Channels are ours (`channel`), because a relay
needs to own flow control and to pass requests on as they came. Only `internals` reaches into asyncssh.
"""
