"""Real servers on loopback, and stock clients to reach them with. `tests/conftest.py` makes them fixtures.

    bastion = start_bastion(policy={"grant": [...]})   # bastion.py; `web-1` is Debian's sshd (sshd.py)
    ana = bastion.user("ana")                          # client.py, certified by way of issuer.py
    ana.ssh("deploy+web-1@bastion", "uptime")
    bastion.event("action", text="uptime")

`provider.py` signs people in, `terminal.py` types at a PTY, and `routes.py` compares each route with direct.
"""
