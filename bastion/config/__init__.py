"""The operator's two files.

`reading` turns TOML into frozen models and collects every mistake on the way. `settings` is bastion.toml, and
`files` joins it with the policy into one value, which is in force whole or not at all.
"""
