"""The operator's log, on stderr, as text or as one JSON object a line. What users did is in the audit log instead."""

import json
import logging

from bastion.base.clock import stamp

# What a record may have been given besides its message.
_DETAILS = ("code", "session", "client", "target")


class _Json(logging.Formatter):
    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": stamp(record.created, exact=True),
            "level": record.levelname.lower(),
            "process": self._process,
            "logger": record.name,
            "message": record.getMessage(),
            **{key: value for key in _DETAILS if (value := getattr(record, key, None))},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start(level: int, form: str = "text", process: str = "") -> None:
    handler, who = logging.StreamHandler(), f"{process}: " if process else ""
    text = logging.Formatter(f"%(asctime)s %(levelname)s {who}%(message)s")
    handler.setFormatter(_Json(process or "worker 0") if form == "json" else text)
    logging.basicConfig(level=level, handlers=[handler])
    logging.captureWarnings(form == "json")
    # asyncssh logs commands and environments, and httpx URLs, none of them masked.
    for name in ("asyncssh", "httpx", "alembic", "uvicorn", "botocore"):
        logging.getLogger(name).setLevel(logging.ERROR)
