import asyncio
from contextlib import AsyncExitStack, ExitStack, closing

import pytest

from bastion.loader import load
from bastion.services import open_services
from tests.bastion.notify.rsyslog import Rsyslog
from tests.bastion.notify.worker import Moved, Round
from tests.harness.bastion import POLICY, toml
from tests.harness.inbox import Inbox


@pytest.fixture
def open_inbox():
    with ExitStack() as stack:
        yield lambda *options: stack.enter_context(closing(Inbox(*options)))


@pytest.fixture
def inbox(open_inbox):
    return open_inbox()


@pytest.fixture
def read(tmp_path):
    """The files that have these `[[notify]]` entries, and their mistakes."""

    def read(*entries):
        config = {
            "hostnames": ["bastion.example.com"],
            "listen": {"console": "127.0.0.1:8443"},
            "targets": {"web-1": {"protocol": "ssh", "address": "127.0.0.1"}},
        }
        (tmp_path / "bastion.toml").write_text(toml(config | {"notify": entries}))
        (tmp_path / "policy.toml").write_text(toml(POLICY))
        files, problems = load(tmp_path / "bastion.toml")
        return files, "\n".join(str(problem) for problem in problems if problem.fatal)

    return read


@pytest.fixture
def deliver(read):
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        yield lambda entry: Round(runner, runner.run(stack.enter_async_context(open_services(read(entry)[0], Moved()))))
        runner.run(stack.aclose())


@pytest.fixture(scope="package")
def shared_rsyslog(tmp_path_factory, starts_server):
    server = Rsyslog(tmp_path_factory.mktemp("rsyslog"))
    yield server
    server.daemon.kill()


@pytest.fixture
def rsyslog(shared_rsyslog):
    shared_rsyslog.forget()
    return shared_rsyslog
