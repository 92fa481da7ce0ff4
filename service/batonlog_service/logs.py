"""Log lines for a terminal, or one JSON object a line for a collector."""

import logging
import os
from datetime import UTC, datetime

from batonlog_service.cli.output import json_line, printable

FORMAT_SETTING, LEVEL_SETTING = "BATONLOG_LOG_FORMAT", "BATONLOG_LOG_LEVEL"
FORMATS, LEVELS = ("text", "json"), ("debug", "info", "warning", "error")


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # A message may quote an agent, who must not be able to forge a line.
        return printable(super().formatMessage(record))


class _Json(logging.Formatter):
    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "process": self._process,
            "pid": record.process,
            "logger": record.name,
            "message": _encodable(record.getMessage()),
        }
        if record.exc_info:
            line["exception"] = _encodable(self.formatException(record.exc_info))
        return json_line(line).decode().rstrip("\n")


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def log_as(process: str, format: str, level: str) -> None:
    """Child processes inherit the format and the level."""
    os.environ.update({FORMAT_SETTING: format, LEVEL_SETTING: level})
    handler = logging.StreamHandler()
    text = _Text(f"%(asctime)s {process} %(levelname)s %(message)s")
    handler.setFormatter(_Json(process) if format == "json" else text)
    logging.basicConfig(handlers=[handler])
    logging.getLogger("batonlog").setLevel(level.upper())
