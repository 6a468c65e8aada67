"""Runs the real command in forks of one warm process, which spares each its start-up.

A line on stdin asks for a run. With `kill_at`, the run is sent SIGKILL just before that change to
a store on disk; writes that are merely put aside do not count.
"""

import itertools
import json
import os
import resource
import signal
import sys
import tempfile

import mixcast
import mixcast.cli
from mixcast.simulate import nodal_prices


def run(arguments, environment, log, kill_at=None, largest_file=None):
    steps = itertools.count()

    def watch(event, details):
        if event in ("os.rename", "os.remove", "shutil.rmtree"):
            path = str(details[event == "os.rename"])
            is_step = ".zarr/" in path and (".mixcast" not in path or path.endswith("journal"))
            if is_step and next(steps) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    sys.argv = ["mixcast", *arguments]
    mixcast.cli.main()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        options = {"horizon": 6, "latents": 1, "context": 48, "plain": True}
        mixcast.forecast(nodal_prices(4, 10), out=f"{folder}/warm.zarr", **options)
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            status = 1
            try:
                run(**json.loads(line))
            except SystemExit as end:
                status = end.code or 0
            except BaseException:
                sys.excepthook(*sys.exc_info())
            sys.stdout.flush()
            os._exit(status)
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
