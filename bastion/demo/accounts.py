"""The made-up people and the made-up CI job."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DemoAccount:
    """A made-up person at the demo's provider."""

    name: str
    group: str
    alias: str
    """The Host block that uses this account's certificate."""
    about: str


ACCOUNTS = (
    DemoAccount("engineer", "engineering", "bastion", "works on web-1 and shop, with personal data masked"),
    DemoAccount("dpo", "privacy", "bastion-dpo", "approves requests, and sees CPFs and e-mail addresses on web-1"),
    DemoAccount("auditor", "security", "bastion-auditor", "replays every session, and reaches no host"),
)
JOB_ALIAS = "bastion-ci"
JOB_REPOSITORY = "example/shop"
JOB_REF = "refs/heads/main"
