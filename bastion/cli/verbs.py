"""The tree of verbs."""

from bastion.cli import access, admin, evidence, login, sessions, tokens
from bastion.cli.tree import Verbs

root = Verbs(
    "bastion",
    help="To reach a host: ssh LOGIN+TARGET@bastion [COMMAND]. With no command, ssh bastion opens a menu.",
    commands=[
        *(login.login, access.whoami, access.ls, access.config, tokens.token, tokens.tokens),
        *(sessions.sessions, sessions.replay, evidence.audit),
        *(admin.ca, admin.explain, admin.forget),
    ],
)
