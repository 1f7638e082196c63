"""The kind `kubernetes`: an API server, on which the bastion impersonates the user.

`adapter` has `calls` parse a request as the server does, and `bodies` its body. `secrets`, `helm` and `writes` say what
to mask and what to refuse. `remote` carries exec, attach and port-forward, and `status` words errors.
"""
