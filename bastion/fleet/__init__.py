"""Hosts that come and go.

On a host, `enroll` asks the bastion through `https` and sets up `sshd`. At the bastion, `registrar` checks the
token or the signature, `terms` says what an entry allows, and `rows` keeps the result. In each process, `inventory`
follows those rows and adds them to the targets in force. `reach` fits the policy to hosts that are yet to come.
"""

# What a host's signature is for, so that one made for anything else does not count.
NAMESPACE = "bastion-fleet"
