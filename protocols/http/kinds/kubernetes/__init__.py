"""The kind `kubernetes`: an API server, asked in the user's name.

`calls` reads a request as the server does, `bodies` what it sends, and `secrets` and `writes` keep masks whole.
`remote` carries exec, attach and port-forward, and `logs` a pod's log.
"""
