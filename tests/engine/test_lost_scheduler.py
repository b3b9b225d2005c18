"""A scheduler that dies under the real command."""

import re
import subprocess
import sys

# The scheduler is killed as the first task is handed to it.
KILLING = """
import subprocess, sys, time, pathlib, distributed
from gpucycle.cli import main
from gpucycle.engine import cluster

dask = [sys.executable, "-m", "dask"]
quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
local = "--host 127.0.0.1 --scheduler-file s.json --no-dashboard --dashboard-address 127.0.0.1:0".split()
scheduler = subprocess.Popen([*dask, "scheduler", "--port", "0", *local], **quiet)
worker = subprocess.Popen([*dask, "worker", "--no-nanny", "--local-directory", ".", *local], **quiet)
address = pathlib.Path("s.json")
while scheduler.poll() is None and not (address.exists() and address.read_text()):
    time.sleep(0.05)

def submit(self, function, *arguments, submit=distributed.Client.submit, **options):
    if function is not int:  # not the wait for a worker
        for process in (scheduler, worker):
            process.kill()
            process.wait()
    return submit(self, function, *arguments, **options)

distributed.Client.submit, cluster.CONNECT_SECONDS = submit, 4
main()
"""


def test_a_killed_scheduler_gives_one_clear_error(tmp_path, store):
    arguments = ["annotate", str(store), "-o", "out", "--scheduler", "s.json", "--quiet"]
    done = subprocess.run(
        [sys.executable, "-c", KILLING, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 1
    assert re.fullmatch("Error: The Dask scheduler .* went away .*\n", done.stderr), done.stderr
    assert not (tmp_path / "out").exists()
