from contextlib import ExitStack, contextmanager

import httpx
import pytest

from tests.harness.https import https_listener, tunnel_url
from tests.harness.people import People
from tests.harness.waiting import DEADLINE
from tests.protocols.http.kinds.elasticsearch.support import POLICY, USERS


class Setting:
    def __init__(self, bastion, people, stack):
        self.bastion = bastion
        self.approver = people.client(bastion, "dora")
        self._stack = stack
        self._clients = {}

    def __getitem__(self, user):
        """Like curl, it opens a connection, and so a session, for each request."""
        if user not in self._clients:
            url, headers = tunnel_url(self.bastion.user(user), "search"), {"content-type": "application/json"}
            limits = httpx.Limits(max_keepalive_connections=0)
            client = httpx.Client(base_url=url, headers=headers, limits=limits, trust_env=False, timeout=DEADLINE)
            self._clients[user] = self._stack.enter_context(client)
        return self._clients[user]


@pytest.fixture(scope="module")
def in_front_of(bastions, tmp_path_factory):
    @contextmanager
    def start(url):
        people = People(tmp_path_factory.mktemp("people"), {"dora": ["dba"]})
        config = {"targets": {"search": {"protocol": "elasticsearch", "url": url}}} | people.config | https_listener()
        with bastions() as start_bastion, ExitStack() as stack:
            bastion = start_bastion(config, POLICY, users=USERS)
            bastion.auditor = bastion.user("rita")
            yield Setting(bastion, people, stack)

    return start
