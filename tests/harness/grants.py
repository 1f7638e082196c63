"""Grants on databases, for a policy."""

EVERYTHING = ["read", "write", "admin"]


def grant(user, targets, **keys):
    return {"id": user, "users": [user], "targets": targets, "logins": ["app"]} | keys
