"""The name of the bastion in a user's ssh_config, as in `ssh bastion`."""

ALIAS = "bastion"
