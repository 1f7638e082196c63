"""The tree of verbs."""

from bastion.cli import access, audit, ca, explain, login, notify, replay, requests, revoking, sessions, tokens
from bastion.cli.hosts import hosts
from bastion.cli.nodes import nodes
from bastion.cli.tree import VerbGroup

root = VerbGroup(
    "bastion",
    help="To reach a host: ssh LOGIN+TARGET@bastion [COMMAND]. With no command, ssh bastion opens a menu.",
    commands=[
        *(login.login, access.whoami, access.ls, access.config, tokens.token, tokens.tokens),
        *(requests.request, requests.requests, requests.approve, requests.deny, revoking.certificates),
        *(revoking.lock, revoking.unlock, revoking.locks, revoking.kill, revoking.revoke),
        *(sessions.sessions, replay.replay, replay.watch, audit.audit),
        *(hosts, nodes, ca.ca, notify.notify, explain.explain, revoking.forget),
    ],
)
