"""An administrator who rotates over ssh."""

import json

from tests.harness.bastion import POLICY, USERS

PEOPLE = USERS | {"adam": ["admins"]}
RULES = POLICY | {"roles": {"auditor": ["security", "admins"], "admin": ["admins"]}}


def rotate(admin, *words):
    return json.loads(admin.verb("ca", "rotate", *words, "--json"))


def refused(admin, *words):
    done = admin.ssh("bastion", "--", "ca", "rotate", *words)
    assert done.returncode == 1, done
    return done.stderr.decode()


def reaches(client, host="web-1"):
    return client.ssh(f"deploy+{host}@bastion", "echo in").stdout == b"in\n"
