"""The schema of bastion.toml.

`reader` turns TOML into frozen models, and collects every mistake on the way. `settings` is the whole file, and has a
module for each kind of table: `providers`, `directories`, `fleet`, `connectors`, `notify` and `storage`. The models of
targets come from `protocols.registry`. `secret` reads the secrets that the file names.
"""
