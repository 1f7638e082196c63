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
from bastion.server.acceptor import Acceptor
from bastion.server.children import Child, Worker
from bastion.server.relay import Relay, listen
from bastion.services import Services
from bastion.store.database import StoreError
from bastion.store.tables import policies
from protocols.contract import Refused
from protocols.transport.pacing import paced
from protocols.transport.tasks import Tasks

_APPLY_SECONDS = 60
_REPORT_SECONDS = 2
# After the notice and the drain, a worker has this long to log how its sessions ended.
_LAST_SECONDS = 15
log = logging.getLogger(__name__)


class Node:
    """The first relay's duties for its whole node: it owns the children, applies new files, and serves the metrics."""

    def __init__(self, services: Services, relay: Relay) -> None:
        self._services = services
        self._relay = relay
        self._started = services.config.written
        path, count = str(self._started.settings.path), self._started.settings.server.workers
        self._keeper = Child("the keeper", ["keeper", path], self._texts)
        self._workers = [Worker(number, path, self._texts) for number in range(1, count)]
        self._reloading = asyncio.Lock()

    def _texts(self) -> ipc.Texts:
        return ipc.write(self._started, self._services.config.written)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        server, keeper_task, worker_tasks = self._started.settings.server, Tasks(), Tasks()
        # Workers share their ports, and would share them with another server too, so each is first tried unshared.
        for name, address in server.listen if self._workers else ():
            if address:
                (await listen(name, address, asyncio.Protocol)).close()
        await self._relay.activate(self._started, partial(self._log_policy, self._started))
        self._services.drift.check_fields()
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(keeper_task.cancel)
            stack.push_async_callback(worker_tasks.cancel)
            if server.listen.metrics:
                web = ConsoleListener(metrics.app(self._reports))
                acceptor = Acceptor(web.protocol, self._relay.throttles["metrics"])
                stack.push_async_callback(web.close)
                stack.push_async_callback(acceptor.close)
                stack.callback((await listen("metrics", server.listen.metrics, acceptor.protocol)).close)
                log.info("metrics is listening on %s", server.listen.metrics)
            async with self._relay.listening():
                keeper_task.start(self._keeper.run())
                for worker in self._workers:
                    worker_tasks.start(worker.run())
                yield
                for worker in self._workers:
                    worker.stop()
                limits = self._services.config.settings.server.limits
            await worker_tasks.wait(limits.notice + limits.drain + _LAST_SECONDS)

    async def _reports(self) -> Sequence[metrics.Report | None]:
        others = await asyncio.gather(*(worker.ask(_REPORT_SECONDS, report=True) for worker in self._workers))
        return [self._relay.metrics.report(), *others]

    async def _log_policy(self, snapshot: ConfigSnapshot) -> None:
        """A policy is kept, and its event is on disk, before it decides anything."""
        services = self._services

        def keep(db: Connection) -> None:
            if db.scalar(select(policies.c.version).filter_by(version=snapshot.version)) is None:
                db.execute(insert(policies).values(version=snapshot.version, text=snapshot.policy_text))

        await services.storage.store.write(keep)
        targets = {
            name: {"protocol": target.protocol, "address": str(target.address), "labels": target.labels}
            | ({"via": target.via} if target.via else {})
            async for name, target in paced(snapshot.settings.targets.items())
        }
        providers = {name: provider.kind for name, provider in snapshot.settings.providers.items()}
        periods = {name: format_duration(period) for name, period in snapshot.settings.server.retention if period}
        facts = {"targets": targets, "providers": providers, "retention": periods}
        await services.audit.commit("policy", {}, policy=snapshot.version, **facts)

    async def reload(self) -> None:
        """Applies the files on disk. With any mistake, the last good files stay in force."""
        async with self._reloading:
            began, old = time.monotonic_ns(), self._started.settings
            snapshot, problems = await asyncio.to_thread(load, old.path)
            lines, applied = [str(problem) for problem in problems], False
            if snapshot and not any(problem.fatal for problem in problems):
                waiting = ipc.waiting(self._started, snapshot)
                lines += [f"{old.path}: warning: {key}: this change waits for a restart" for key in waiting]
                snapshot = ipc.as_started(self._started, snapshot)
                try:
                    await self._relay.activate(snapshot, partial(self._log_policy, snapshot))
                    applied = True
                except (Refused, StoreError, OSError) as error:
                    lines.append(str(error))
            if applied:
                self._services.drift.check_fields()
                self._keeper.send_files()
                lines += filter(None, await asyncio.gather(*(each.apply(_APPLY_SECONDS) for each in self._workers)))
            verdict = "reloaded" if applied else "not reloaded; the last good files stay in force"
            async for line in paced((*lines, verdict)):
                log.log(logging.INFO if applied else logging.ERROR, "%s", line)
            if not applied:
                self._services.audit.alert({}, verdict, code="reload")
            await asyncio.to_thread(control.report, old.server.state, began, applied, lines)
