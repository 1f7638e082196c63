"""A protocol of one-line requests, which the registry's tests add to a bastion."""
