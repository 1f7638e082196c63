"""What every layer may use: the `clock`, crash-safe files on `disk`, and the `alias` by which ssh knows the bastion."""
