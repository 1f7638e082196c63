"""Who may do what, and the proof of it.

`loader` reads the files. `identity` says who someone is and `policy` what they may do. The `gate` puts every
action through both, then through `audit` and `masking`. `operations` are what people ask of the bastion itself,
by the `cli` or the `console`. `server` wires it all together, and starts the `keeper`.
"""
