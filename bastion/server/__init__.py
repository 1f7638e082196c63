"""The processes of one node, and what its operator sees of them.

`wiring` builds a `relay` from the services and the registry of protocols. A connection passes the `balancer` and the
`acceptor`, and then goes to the SSH listener, or after TLS to a token listener or the console. A relay's `readers` run
its long jobs, each in a `reader` process.

`bastion serve` is the first relay, and has the `node`. That starts the `keeper` and any further relays as `children`,
and sends them the files in force (`ipc`). Each relay opens every listener itself, and the kernel shares the connections
out. `control` is the way in for `bastion reload`; `metrics` and `logs` report; `garbage` schedules collections.
"""
