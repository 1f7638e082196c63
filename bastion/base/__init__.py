"""What every layer may use.

That is the `clock`, crash-safe files on `disk`, the `reserve` for a full disk, the `alias` by which ssh knows the
bastion, and the `http_stack` of modules to import ahead of their use.
"""
