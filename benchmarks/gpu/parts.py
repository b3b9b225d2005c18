"""The parts of ``benchmarks.gpu``. Each runs as ``python -m benchmarks.gpu.parts NAME SETTINGS``."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import gpucycle
from benchmarks import measure
from benchmarks.atlas import ensure
from benchmarks.gpu import rsc
from benchmarks.gpu.record import Part
from benchmarks.gpu.resident import resident
from benchmarks.gpu.store import capped, cores, identical, peer_command, store
from gpucycle.backends import choose_device, find_gpu
from gpucycle.machine import usable_cores


def card(part: Part) -> None:
    choose_device("gpu", 0, False)
    part.note(**find_gpu())


def tests(part: Part) -> None:
    folder = "tests/backends/gpu"
    command = [sys.executable, "-m", "pytest", "-q", folder, f"--ignore={folder}/test_compile.py"]
    done = subprocess.run(
        command, env=os.environ | {"GPUCYCLE_REQUIRE_GPU": "1"}, capture_output=True, text=True
    )
    print(done.stdout, done.stderr)
    part.note(summary=done.stdout.strip().rpartition("\n")[2])
    part.must("tests_pass", not done.returncode)


def sanitise(tool: str, part: Part) -> None:
    program = shutil.which("compute-sanitizer", path=os.environ["PATH"] + os.pathsep + "/usr/local/cuda/bin")
    if not program:
        part.note(status="skipped", reason="compute-sanitizer is not installed")
        return
    options = ["--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]
    command = [program, *options, sys.executable, "-m", "tests.backends.gpu.exercise"]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    part.note(summary=re.findall(r"\w+ SUMMARY.*", done.stdout))
    part.must("clean", not done.returncode and "Every kernel ran" in done.stdout)
    if tool == "memcheck":
        planted = subprocess.run([*command, "--overread"], capture_output=True, text=True)
        part.must("sees_a_planted_overread", "Invalid __global__ read" in planted.stdout)


def atlas(part: Part) -> None:
    ensure(part.atlas, Path(part.data))
    if not part.converted.exists():
        gpucycle.convert(part.store(), part.converted)
    ensure("small", Path(part.data))
    if rsc.is_installed():  # An untimed run compiles its kernels.
        with part.attempt("rsc"):
            measure.run(peer_command(part, "dask", part.store("small")))


def capped_atlas(part: Part) -> None:
    ensure(part.capped_atlas, Path(part.data))


def cluster(part: Part) -> None:
    """A dask-cuda worker on each GPU, against this process alone."""
    if not find_spec("dask_cuda"):
        part.note(status="skipped", reason="dask-cuda is not installed")
        return
    from dask_cuda import LocalCUDACluster
    from distributed import Client

    threads = max(usable_cores() // find_gpu()["n_devices"], 1)
    workers = LocalCUDACluster(threads_per_worker=threads, host="127.0.0.1", dashboard_address=None)
    with workers, Client(workers) as client:
        for name in ("first_s", "warm_s"):
            began = time.perf_counter()
            spread = gpucycle.annotate(part.store(), groupby="tissue", scheduler=client)
            part.note(**{name: round(time.perf_counter() - began, 3)}, device=spread.run["device"])
    local = gpucycle.annotate(part.store(), groupby="tissue", device="gpu")
    part.must("ran_on_gpu", spread.run["device"]["kind"] == "gpu")
    part.must("cluster_equals_local", identical(local, spread))


_PLAIN = card, tests, atlas, capped_atlas, resident, store, capped, cores, cluster
PARTS = {part.__name__: part for part in _PLAIN}
PARTS |= {tool: partial(sanitise, tool) for tool in ("memcheck", "racecheck")}

if __name__ == "__main__":
    PARTS[sys.argv[1]](Part(**json.loads(sys.argv[2])))
