"""The command's log lines on stderr, as text or as JSON."""

import json
import logging
import sys
from datetime import UTC, datetime

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Handler(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        level, message = record.levelname.lower(), record.getMessage()
        if self.as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            extra = {
                key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS
            }
            line = json.dumps(
                {"time": time, "level": level, "message": message} | extra, default=str
            )
        else:
            line = message if level == "info" else f"{level}: {message}"
        # Looked up each time, since a progress bar swaps the stream to keep lines above itself.
        print(line, file=sys.stderr, flush=True)


def configure(log_format: str) -> None:
    logger = logging.getLogger("mixcast")
    logger.handlers = [_Handler(log_format == "json")]
    logger.setLevel(logging.INFO)
    logger.propagate = False
