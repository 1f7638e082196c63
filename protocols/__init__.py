"""Wire protocols, one folder each.

A handler turns its client's bytes into actions and asks the gate about each one (`contract`). It has no policy,
storage or identity in it: it describes and asks, and the core decides. `registry` lists the protocols. They share
`transport`, `settings`, `shell`, `database` and `sql`.
"""
