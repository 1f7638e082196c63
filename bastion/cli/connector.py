"""`bastion connector`."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
from pathlib import Path

import asyncssh
import click
import uvloop

from bastion.connector import settings as config
from bastion.connector.link_pool import LinkPool
from bastion.connector.outbound import OutboundDialler

_UNTIL_A_RESTART = ("name", "key", "bastion")

log = logging.getLogger(__name__)


def run(path: Path, *, show_key: bool) -> None:
    try:
        settings = config.load(path)
        key, is_new = config.own_key(settings.key)
    except config.ConnectorConfigError as error:
        raise click.ClickException(str(error)) from None
    if is_new:
        click.echo(f"Made the key {settings.key}. Add this to the server's bastion.toml, and reload it:", err=True)
    if is_new or show_key:
        click.echo(config.entry(settings.name, key))
    if show_key:
        return
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("asyncssh").setLevel(logging.ERROR)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gc.freeze()
    gc.set_threshold(700)
    uvloop.run(_serve(path, settings, key))


async def _serve(path: Path, settings: config.ConnectorConfig, key: asyncssh.SSHKey) -> None:
    def reload() -> None:
        nonlocal settings
        try:
            fresh = config.load(path)
        except config.ConnectorConfigError as error:
            log.error("%s\nnot reloaded; the last good file stays in force", error)
            return
        fixed = {name: getattr(settings, name) for name in _UNTIL_A_RESTART}
        for name in (name for name, value in fixed.items() if getattr(fresh, name) != value):
            log.warning("%s: %s: this change waits for a restart", path, name)
        settings = fresh.model_copy(update=fixed)
        log.info("reloaded")

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number, act in ((signal.SIGTERM, stop.set), (signal.SIGINT, stop.set), (signal.SIGHUP, reload)):
        loop.add_signal_handler(number, act)
    dialler = OutboundDialler(lambda: settings)
    links = LinkPool(lambda: settings, key, dialler)
    log.info("connector %s is dialling, with the key %s", settings.name, key.get_fingerprint())
    links.start()
    try:
        await stop.wait()
        log.info("stopping")
        await links.stop_dialling()
        await dialler.drain()
    finally:
        await dialler.close()
        await links.close()
