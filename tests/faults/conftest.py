"""The faults that a bastion survives, and the test of each promise. All of these drive a running server.

A test with no folder in its name is in this one. Faults between two nodes are in `cluster/`.

kill -9, power loss
    resealed without doubles, torn tail cut and logged   test_restarts: power_cut
    "outcome unknown", recordings play up to the cut     test_restarts: power_cut; protocols/ssh/test_endings: kill_9
Disk full, failed sync, sealing far behind
    refused with the reason, /readyz fails, it recovers  test_disk; for recordings, protocols/ssh/test_faults: full_disk
    only the session that fills it ends; the reserve     test_full_disk
Database out of reach
    no logins; writes wait; sessions end with the lease  test_database
    no write is lost with a node; verify reports it      test_lost_node
Database locked, read-only or full
    /readyz and the metrics say so, and it recovers      test_unwritable_database
Only the poll for revocations fails or hangs
    /readyz fails, and logins end with the lease         test_lease
Database restored from an older backup
    the log is not extended, and it says what to do      test_restarts: older_database
pyte fails
    session and cast go on, the transcript marks a gap   protocols/ssh/test_faults: emulator_that_raises
Clock jump
    order by sequence; expiry by the earlier clock       test_clock
    certificates are backdated                           bastion/identity/test_certificates: backdating, slow_clock
Client vanishes
    its query is cancelled, and nothing is replayed      test_vanishing; protocols/postgres/test_upstream: vanishes
Bad file on reload
    the last good one stays in force                     bastion/server/test_running: bad_reload
SIGTERM
    it stops accepting, and lets sessions finish         test_restarts: sigterm
    it warns, drains to a deadline and seals             server/test_running: sigterm; ssh/test_endings: sigterm
"""

from contextlib import closing

import pytest

from tests.faults.levers import Levers
from tests.harness.bastion import POLICY
from tests.harness.https import by_listener, https_listener
from tests.harness.web import Web


@pytest.fixture(scope="package")
def web():
    with closing(Web()) as server:
        yield server


@pytest.fixture(scope="package")
def start_rigged(bastions, sshd, web):
    """Starts a bastion that has `levers`, and `web` as its target `api`."""
    policy = POLICY | {
        "grant": [*POLICY["grant"], {"id": "api", "users": ["ana"], "targets": ["api"], "verbs": ["read", "write"]}]
    }

    def rigged(config=None):
        server = start(
            https_listener() | {"targets": {"api": {"protocol": "http", "url": web.url}}}, policy, serve=False
        )
        server.configure({"limits": {"failures_per_minute": 9999}})
        server.configure(config)
        server.levers = Levers(server)
        sshd.trust(server.local("ca", "show", "targets"))
        server.start()
        return server

    with bastions() as start:
        yield rigged


@pytest.fixture(scope="package")
def bastion(start_rigged):
    return start_rigged()


@pytest.fixture
def ana(bastion):
    """Her certificate and the auditor's are new, since a test may have let earlier ones expire."""
    bastion.auditor = bastion.user("rita")
    with closing(bastion.user("ana")) as client:
        yield client


@pytest.fixture
def api(bastion, ana):
    with by_listener(bastion, ana, "api") as client:
        yield client
