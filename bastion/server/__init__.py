"""The processes of one node, and what its operator sees of them.

`bastion serve` is the first relay. It starts the keeper and any further relays, and tells them the files in force over
their standard input. Each relay opens every listener itself, and the kernel shares the connections out.
"""
