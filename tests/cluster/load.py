"""Users who keep writing marks to two targets through the balancer, whatever happens, and never repeat one."""

import contextlib
import itertools
import re
import secrets
import threading
from collections import Counter

import psycopg

from tests.cluster.support import exported
from tests.harness import postgres
from tests.harness.waiting import DEADLINE, until

_STATEMENTS_A_SESSION = 40


class Load:
    def __init__(self, cluster, client, user, shop, sshd):
        self._cluster, self._client, self._user, self._shop = cluster, client, user, shop
        self._file = sshd.home / f"marks-{user}"
        self._dsn = postgres.by_listener(cluster.front, "shop", postgres.token(client, "shop"), connect_timeout=10)
        self._numbers, self._word = itertools.count(), f"mark{secrets.token_hex(2)}x"
        self._stopping, self.running = threading.Event(), threading.Event()
        self.running.set()
        self.confirmed = {"shop": [], "web-1": []}
        self.failures = []
        self._threads = [threading.Thread(target=work, daemon=True) for work in (*[self._insert] * 4, self._append)]
        for thread in self._threads:
            thread.start()

    def _mark(self):
        return f"{self._word}{next(self._numbers)}"

    def _insert(self):
        while self.running.wait() and not self._stopping.wait(0.1):
            try:
                with contextlib.closing(psycopg.connect(self._dsn, autocommit=True)) as connection:
                    for _ in range(_STATEMENTS_A_SESSION):
                        mark = self._mark()
                        connection.execute(f"insert into marks values ('{mark}')")
                        self.confirmed["shop"].append(mark)
                        if self._stopping.wait(0.02):
                            break
            except psycopg.Error as error:
                self.failures.append(str(error))

    def _append(self):
        while self.running.wait() and not self._stopping.wait(0.1):
            mark = self._mark()
            done = self._client.ssh("deploy+web-1@bastion", f"echo {mark} | tee -a {self._file.name}")
            if done.returncode == 0:
                self.confirmed["web-1"].append(mark)
            else:
                self.failures.append(done.stderr.decode())

    def progress(self):
        """Waits until both targets have taken more."""
        wanted = {"shop": len(self.confirmed["shop"]) + 100, "web-1": len(self.confirmed["web-1"]) + 2}
        until(
            lambda: all(len(self.confirmed[target]) >= count for target, count in wanted.items()),
            lambda: f"progress, after {self.failures[-3:]}\n{self._cluster.logs}",
        )

    def close(self):
        self._stopping.set()
        self.running.set()
        for thread in self._threads:
            thread.join(DEADLINE)

    def check(self):
        """Stops, and compares what the targets ran with the log."""
        self.close()

        def settled():
            events = [event for event in exported(self._cluster.a) if event.get("user") == self._user]
            began, ended = (
                {event["session"] for event in events if event["type"] == kind}
                for kind in ("session.start", "session.end")
            )
            return began == ended

        until(settled, "every session to have ended in the log")
        self._cluster.wait_until_spools_are_empty()
        log = exported(self._cluster.b)
        assert max(Counter(event["id"] for event in log).values()) == 1
        for kind in ("session.start", "session.end", "action", "action.end", "transcript"):
            keys = Counter((event["session"], event.get("step")) for event in log if event["type"] == kind)
            assert max(keys.values()) == 1, f"a {kind} is doubled"
        ends = {(event["session"], event["step"]): event for event in log if event["type"] == "action.end"}
        logged = [
            (found[0], ends[event["session"], event["step"]]["outcome"])
            for event in log
            if event["type"] == "action" and event["decision"] == "allow"
            if (found := re.search(rf"{self._word}\d+", event.get("text", "")))
        ]
        ran = [mark for (mark,) in self._shop.run(f"select mark from marks where mark like '{self._word}%'")]
        ran += self._file.read_text().split()
        outcomes = dict(logged)
        assert len(ran) == len(set(ran)) and len(logged) == len(outcomes)
        assert {*self.confirmed["shop"], *self.confirmed["web-1"]} <= set(ran) <= set(outcomes)
        assert {mark for mark, outcome in logged if outcome == "ok"} <= set(ran)
        assert {outcomes[mark] for mark in ran} <= {"ok", "unknown"}
        self._cluster.verify()
