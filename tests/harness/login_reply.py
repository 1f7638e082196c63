"""What a server answers to `login`, made without one."""

import json

import asyncssh

from bastion.client.login_reply import parse

AUTHORITY, KEY = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))


def public(key):
    return key.export_public_key().decode().strip()


def certificate(key):
    return AUTHORITY.generate_user_certificate(key, "ana").export_certificate().decode()


def answer(**changes):
    fields = {
        "certificate": certificate(KEY),
        "user": "ana",
        "expires": "2030-01-01T00:00:00Z",
        "host": "bastion.example.com",
        "known_hosts": f"@cert-authority * {public(AUTHORITY)} a comment\nexample.org {public(KEY)}\n",
        "targets": [
            {"target": "web-1", "protocol": "ssh", "logins": ["deploy", "backup"]},
            {"target": "cache", "protocol": "tcp", "logins": []},
        ],
    }
    return parse(json.dumps(fields | changes).encode(), public(KEY))
