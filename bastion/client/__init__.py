"""The commands that run on a laptop. They drive the user's own `ssh`, and import nothing of the server.

`laptop` has the commands. `openssh` runs ssh, `login_reply` checks what the bastion sent, `profile` keeps it under
~/.ssh/bastion as the Host blocks of `ssh_config`, and `include` points the user's config at them. `connect` runs a
command beside a `tunnel`, with a `port` in front of it where a socket will not do, as the protocol's launcher says.
"""
