"""Reaching targets in a network that the bastion cannot dial into.

`bastion connector` runs there. Its `mesh` dials out until it holds a `link` to every relay, and its `exit` connects
to what its own `settings` `allow`. In each relay the `tunnels` holds the other ends, and gives the dialler a
socket whose bytes `carry` takes over a link. `wire` is what the two sides say to each other.
"""
