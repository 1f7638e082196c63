"""Grants on databases, for a policy."""

EVERYTHING = ["read", "write", "admin"]


def grant(user, targets, **keys):
    return {"id": user, "users": [user], "targets": targets, "logins": ["app"]} | keys


def sql_denials(sleep):
    """A rule for each kind of condition, on the target `ruled`. `sleep` is the dialect's name for that function."""
    conditions = {
        "no-drop": {"verbs": ["drop", "truncate"]},
        "no-salaries": {"objects": ["salaries"]},
        "keep-ledger": {"verbs": ["delete"], "objects": ["ledger"]},
        "whole-patients": {"objects": ["patients"], "all_columns": True},
        "no-health": {"touches": ["health"]},
        "no-sleep": {"matches": rf"{sleep}\("},
        "needs-where": {"no_where": True, "objects": ["orders"]},
    }
    return [{"id": id, "targets": ["ruled"], "when": when, "then": "deny"} for id, when in conditions.items()]
