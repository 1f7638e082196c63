"""The types that settings are made of, which the protocols' declarations and the core's own models share.

`model` has the base model and its text types, `values` addresses, sizes and keys, and `secret` what names a secret.
`spelling` finds slips in names, and `durations` reads lengths of time.
"""
