"""How far a stage has come: a bar on a terminal, and a log line once it is done."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30.0

Report = Callable[[int, int], None]


@contextmanager
def timed(stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds = round(time.perf_counter() - start, 3)
    logger.info("%s took %.2f s", stage, seconds, extra={"stage": stage, "seconds": seconds})


@contextmanager
def progress(stage: str) -> Iterator[Report]:
    """Time a stage, giving a function to call with the tasks done and their total."""
    if not stage:  # merely fetching what an earlier stage made
        yield lambda done, total: None
        return
    if not (sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)):
        with timed(stage):
            yield _line_now_and_then(stage)
        return

    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    with timed(stage), bar:
        task = bar.add_task(stage, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _line_now_and_then(stage: str) -> Report:
    last = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            logger.info("%s: %d of %d tasks done", stage, done, total, extra={"stage": stage})

    return report
