"""Real programs on loopback, for tests and benchmarks."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[1]


def extra_python(extra):
    """The interpreter of the environment that `make test` sets up for Label or Deploy, if it is there."""
    python = ROOT / f".venv-{extra}/bin/python"
    return python if (ROOT / f".venv-{extra}/.installed").exists() else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, tolerated=(), seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(tolerated):
            if result := condition():
                return result
        time.sleep(0.05)
    raise TimeoutError("the condition never held")


@contextmanager
def running(command, env=None, **options):
    """Ends with SIGKILL for the program and all that it started."""
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, env=os.environ | (env or {}), **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def serving(command, folder, *options, python=sys.executable, env=None):
    """`gas serve` or `gas label`. Gives a client that holds the token, with the server's `link` and `process`."""
    arguments = [python, "-m", "gas_monai", command, folder, "--port", 0, *options]
    with running(arguments, env, stdout=subprocess.PIPE, text=True) as process:
        found = next(
            filter(None, (re.search(r"(http://127\.0\.0\.1:\d+)(/\?token=(\S+))?$", line) for line in process.stdout))
        )
        headers = {"authorization": f"Bearer {found[3]}"} if found[3] else {}
        with httpx.Client(base_url=found[1], headers=headers, timeout=300, trust_env=False) as client:
            client.link, client.process = found[0], process
            yield client
