"""The one gate: the core's side of `protocols.contract`.

`gate` admits a login to a target as a `session`. The session has three parts, each with its own state:
`session_policy` is what the policy says about it, `session_log` writes its events, and `lifetime` ends it.

`Session.begin` puts an action through the policy, the `write_back` guard and the `approval_tracker`, logs it, and
returns a `permit`. The permit hands out one of `stream_result`, `row_recorder` and `bodies`, which mask and record the
result. Each piece of a result passes `result_checks` before it leaves. The `planner` keeps the decision for each shape
of action, and `one_row` is the short way for the commonest result. The `recording_meter` limits what a session records,
with `disk_shares` when the disk is short.

`dial` picks addresses and credentials, `health` says when nothing may go ahead, and `ssh_authenticator` serves the SSH
listener before there is a session.
"""
