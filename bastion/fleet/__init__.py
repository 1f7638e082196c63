"""Hosts that enrol themselves as targets, and expire unless they renew.

On a host, `enroll` asks the bastion through `https` and sets up `sshd`. At the bastion, `operations.registrar` reads
the `request` and checks its token or signature, `rules` says what a fleet entry allows, and `rows` stores the result.
In each process, `inventory` follows those rows and adds them to the targets in force.
"""

# The namespace of a host's signatures, so that one made for anything else does not count.
NAMESPACE = "bastion-fleet"
