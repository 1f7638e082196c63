"""Opening and closing the recordings of actions."""

import asyncio
from dataclasses import dataclass

from bastion.base.clock import Clock, stamp
from bastion.gate.health import Health
from bastion.gate.session_policy import SessionPolicy
from protocols.contract import Action
from recordings import statement_log
from recordings.cast import CastHeader, CastWriter
from recordings.storage import Meter, RecordingFolder, RecordingSink


def terminal_size(action: Action) -> tuple[int, int]:
    return (action.terminal.width, action.terminal.height) if action.terminal else (80, 24)


@dataclass(frozen=True)
class Recorder:
    """The maker of a relay's recordings. It reports to `health` when one cannot be written."""

    folder: RecordingFolder
    health: Health
    clock: Clock
    # Each session has a copy of the recorder, with a meter of its own.
    meter: Meter | None = None

    def name_for(self, policy: SessionPolicy, action: Action, step: int) -> str | None:
        if not action.recorded:
            return None
        suffix = statement_log.SUFFIX if policy.access.vocabulary.structured and not action.pairs else ".cast"
        return f"{stamp(self.clock.now())[:10]}/{policy.view.id}.{step}{suffix}"

    def start_cast(self, sink: RecordingSink, policy: SessionPolicy, action: Action, command: str | None) -> CastWriter:
        """`command` is masked already."""
        terminal, redact = action.terminal, policy.config.snapshot.redact
        header = CastHeader(
            *terminal_size(action),
            timestamp=int(self.clock.now()),
            term=redact(terminal.kind) if terminal else None,
            command=action.command and command,
            alerts=tuple(rule.id for rule in policy.access.alerts_on_text(action)) if terminal else (),
        )
        return CastWriter(sink, header, terminal=terminal is not None)

    async def close(self, sink: RecordingSink, cast: CastWriter | None) -> dict[str, object]:
        """Returns the size and hash for the log, once the bytes that they cover are on disk."""
        try:
            await asyncio.to_thread(cast.close if cast else sink.close)
        except OSError as error:
            self.health.recording_failed(error)
        return {"recording_size": sink.digest.size, "recording_sha256": sink.digest.sha256}
