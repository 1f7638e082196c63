"""SSH, on both legs.

`listener` takes a connection through login (`authenticator` is what it asks of the core). `connection` then sends each
channel to a verb, the `menu`, a tunnel or a `hop`. A hop is one session on one target: it logs in there
(`upstream`) and gives each channel to the `handler`, which has it described (`describe`), asks the gate, and
pumps it, through `sftp` or `scp` where files are audited one by one.

asyncssh does key exchange, encryption and authentication. Channels are ours (`channel`), because a relay
needs to own flow control and to pass requests on as they came. Only `internals` reaches into asyncssh.
"""
