"""Reaching targets in a network that the bastion cannot dial into.

`bastion connector` runs in that network. Its `link_pool` dials out until it has a `link` to every relay, and `outbound`
opens `sockets` to what its own `settings` `allow`. In each relay, `reverse_tunnel` has the other ends of the links, and
gives a handler a socket whose bytes `splice` carries over one. `wire` is what the two sides say to each other.
"""
