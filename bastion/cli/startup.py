"""The first steps of a command on the server's own machine: loading the files, and starting the operator's log."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import click

from bastion.audit.log import LogError
from bastion.loader import load
from bastion.policy.snapshot import ConfigSnapshot
from bastion.server import control, logs
from bastion.store.database import StoreError
from protocols.contract import Refused
from recordings.storage import Unavailable


@contextlib.contextmanager
def running(level: int, form: str = "text", process: str = "") -> Iterator[None]:
    """Starts the operator's log, and turns an expected failure into a one-line error."""
    logs.start(level, form, process)
    try:
        yield
    except BrokenPipeError:
        raise
    except (control.ControlError, StoreError, LogError, Refused, Unavailable, OSError) as error:
        raise click.ClickException(str(error)) from None


def load_or_exit(path: Path, *, thorough: bool, whole: bool) -> ConfigSnapshot:
    """Without `whole`, a mistake in a target or a grant does not keep an administrator from the log or the CAs."""
    if not path.exists():
        raise click.ClickException(f"{path} does not exist; `bastion init` writes one, and --config names another")
    snapshot, problems = load(path, thorough=thorough)
    mistakes = [problem for problem in problems if problem.fatal]
    if snapshot is None or (whole and mistakes) or thorough:
        for problem in problems:
            click.echo(problem, err=True)
    if snapshot is None or (whole and mistakes):
        raise click.ClickException(f"{len(mistakes)} mistake{'s' * (len(mistakes) != 1)} to mend")
    state = snapshot.settings.server.state
    if os.geteuid() == 0 and state.exists() and state.stat().st_uid != 0:
        # Files made by root would lock the server out of its own state.
        os.setgroups([])
        os.setgid(state.stat().st_gid)
        os.setuid(state.stat().st_uid)
    return snapshot
