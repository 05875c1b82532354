"""The server's log. Each entry is an event with named fields, shown as a sentence or as one JSON object a line."""

import json
import logging
from datetime import UTC, datetime

log = logging.getLogger("edgefed.server")


def event(kind: str, text: str, level: int = logging.INFO, /, **fields: object) -> None:
    log.log(level, "%s", text, extra={"fields": {"event": kind, **fields}})


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": moment, "level": record.levelname.lower(), "event": "other", "message": record.getMessage()}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry | getattr(record, "fields", {}))


def log_as_json() -> None:
    for handler in logging.getLogger().handlers:
        handler.setFormatter(_JsonLines())
