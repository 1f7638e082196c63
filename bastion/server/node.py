"""What the first relay does for its node: it owns the children, applies new files, and answers for the metrics."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Sequence
from functools import partial

from sqlalchemy import Connection, insert, select

from bastion.base.clock import format_duration
from bastion.console.listener import ConsoleListener
from bastion.loader import load
from bastion.policy.snapshot import ConfigSnapshot
from bastion.server import control, ipc, metrics
from bastion.server.children import Child, Worker
from bastion.server.relay import Relay, listen
from bastion.server.tls_acceptor import TlsAcceptor
from bastion.services import Services
from bastion.store.database import StoreError
from bastion.store.tables import policies
from protocols.contract import Refused
from protocols.transport.tasks import Tasks

_APPLY_SECONDS = 60
_REPORT_SECONDS = 2
# Past the notice and the drain, for a worker to log how its sessions ended.
_LAST_SECONDS = 15
log = logging.getLogger(__name__)


class Node:
    def __init__(self, services: Services, relay: Relay) -> None:
        self._services = services
        self._relay = relay
        self._started = services.config.written
        path, count = str(self._started.settings.path), self._started.settings.server.workers
        self._keeper = Child("the keeper", ["keeper", path], self._orders)
        self._workers = [Worker(number, path, self._orders) for number in range(1, count)]
        self._reloading = asyncio.Lock()

    def _orders(self) -> ipc.Texts:
        return ipc.write(self._started, self._services.config.written)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        server, keeping, working = self._started.settings.server, Tasks(), Tasks()
        # Workers share their ports, and would share them with another server too.
        for name, place in server.listen if self._workers else ():
            if place:
                (await listen(name, place, asyncio.Protocol)).close()
        await self._relay.put_in_force(self._started, partial(self._log_policy, self._started))
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(keeping.cancel)
            stack.push_async_callback(working.cancel)
            if server.listen.metrics:
                web = ConsoleListener(metrics.app(self._reports))
                acceptor = TlsAcceptor(web.protocol, self._relay.throttle(), None)
                stack.push_async_callback(web.close)
                stack.push_async_callback(acceptor.handshakes.cancel)
                stack.callback((await listen("metrics", server.listen.metrics, acceptor.protocol)).close)
                log.info("metrics is listening on %s", server.listen.metrics)
            async with self._relay.listening():
                keeping.start(self._keeper.run())
                for worker in self._workers:
                    working.start(worker.run())
                yield
                for worker in self._workers:
                    worker.stop()
                limits = self._services.config.settings.server.limits
            await working.wait(limits.notice + limits.drain + _LAST_SECONDS)

    async def _reports(self) -> Sequence[metrics.Report | None]:
        others = await asyncio.gather(*(worker.ask(_REPORT_SECONDS, report=True) for worker in self._workers))
        return [self._relay.meter.report(), *others]

    async def _log_policy(self, files: ConfigSnapshot) -> None:
        """A policy is kept, and its event is on disk, before it decides anything."""
        services = self._services

        def keep(db: Connection) -> None:
            if db.scalar(select(policies.c.version).filter_by(version=files.version)) is None:
                db.execute(insert(policies).values(version=files.version, text=files.policy_text))

        await services.storage.store.write(keep)
        targets = {
            name: {"protocol": target.protocol, "address": str(target.address), "labels": target.labels}
            | ({"via": target.via} if target.via else {})
            for name, target in files.settings.targets.items()
        }
        providers = {name: provider.kind for name, provider in files.settings.providers.items()}
        periods = {name: format_duration(period) for name, period in files.settings.server.retention if period}
        facts = {"targets": targets, "providers": providers, "retention": periods}
        await services.audit.commit("policy", {}, wait=True, policy=files.version, **facts)

    async def reload(self) -> None:
        """With any mistake, the last good files stay in force."""
        async with self._reloading:
            began, old = time.monotonic_ns(), self._started.settings
            files, problems = await asyncio.to_thread(load, old.path)
            lines, applied = [str(problem) for problem in problems], False
            if files and not any(problem.fatal for problem in problems):
                waiting = ipc.waiting(self._started, files)
                lines += [f"{old.path}: warning: {key}: this change waits for a restart" for key in waiting]
                files = ipc.as_started(self._started, files)
                try:
                    await self._relay.put_in_force(files, partial(self._log_policy, files))
                    applied = True
                except (Refused, StoreError, OSError) as error:
                    lines.append(str(error))
            if applied:
                self._keeper.tell_files()
                lines += filter(None, await asyncio.gather(*(each.apply(_APPLY_SECONDS) for each in self._workers)))
            verdict = "reloaded" if applied else "not reloaded; the last good files stay in force"
            for line in (*lines, verdict):
                log.log(logging.INFO if applied else logging.ERROR, "%s", line)
            if not applied:
                self._services.audit.alert({}, verdict, code="reload")
            await asyncio.to_thread(control.report, old.server.state, began, applied, lines)
