"""From a store to the group table: against the CPU, against the peer, with little memory, and by cores."""

from __future__ import annotations

import os
import statistics
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import gpucycle
from benchmarks import measure
from benchmarks.gpu import rsc
from benchmarks.gpu.record import Part
from gpucycle.atlas import open_atlas
from gpucycle.backends.agreement import compare_cells
from gpucycle.machine import usable_cores

Seconds = dict[str, float]
"""By entrant."""

_TIME_THE_START = """
import numpy, time
from gpucycle.backends import find_gpu
began = time.perf_counter()
find_gpu()
print(time.perf_counter() - began)
"""


class _Entrant(NamedTuple):
    device: str
    path: Path
    nvcomp: int = 0

    def command(self, out: Path, *variables: str) -> measure.Command:
        options = ["-o", out, "--groupby", "tissue", "--device", self.device, "--no-report"]
        command = measure.gpucycle("annotate", self.path, *options)
        return ["env", f"GPUCYCLE_NVCOMP={self.nvcomp}", *variables, *command]

    def call(self) -> dict[str, float]:
        """The seconds of each step, and of the whole."""
        with patch.dict(os.environ, GPUCYCLE_NVCOMP=str(self.nvcomp)):
            began = time.perf_counter()
            steps = gpucycle.annotate(self.path, groupby="tissue", device=self.device).run["seconds"]
        return steps | {"whole": time.perf_counter() - began}


def peer_command(part: Part, setting: str, *paths: Path) -> measure.Command:
    return measure.module("gpu.rsc", setting, Path(part.scratch, "rsc.csv"), *paths)


def identical(first: Any, second: Any) -> bool:
    return first.cells.equals(second.cells) and first.groups.equals(second.groups)


def store(part: Part) -> None:
    """Each comparison is made twice: of whole commands, and of calls in a process that has started CUDA."""
    stores, out = {"default": part.store(), "converted": part.converted}, partial(Path, part.scratch)
    part.note(**(size := _size(part.store())))
    entrants = {
        f"{device}_{kind}": _Entrant(device, path)
        for device in ("gpu", "cpu")
        for kind, path in stores.items()
    }
    for name, entrant in entrants.items():
        measure.run(entrant.command(out(name)))
    first = gpucycle.read_result(out("gpu_default"))
    _against_cpu(part, gpucycle.read_result(out("cpu_default")), first)
    part.must("converted_identical", identical(first, gpucycle.read_result(out("gpu_converted"))))
    if find_spec("nvidia") and find_spec("nvidia.libnvcomp"):
        with part.attempt("nvcomp"):
            entrant = _Entrant("gpu", part.converted, nvcomp=1)
            measure.run(entrant.command(out("nvcomp")))
            part.must("nvcomp_identical", identical(first, gpucycle.read_result(out("nvcomp"))))
            entrants["gpu_converted_nvcomp"] = entrant
    else:
        part.note(nvcomp="not installed")

    by_name = {name: entrant.command(out(name)) for name, entrant in entrants.items()}
    timings = measure.side_by_side(by_name, part.repeats, warm_up=False)
    commands = {name: timing.median for name, timing in timings.items()}
    part.note(commands={name: timing.record() for name, timing in timings.items()})
    part.must("two_runs_identical", identical(first, gpucycle.read_result(out("gpu_default"))))
    start_s = float(measure.run([sys.executable, "-c", _TIME_THE_START]).output)

    calls = _calls(part, entrants)
    for how, seconds in (("command", commands), ("call", calls)):
        for kind in stores:
            part.at_least(f"times_cpu_{kind}_{how}", seconds[f"cpu_{kind}"] / _best(seconds, kind), 2)
    # What --device auto weighs: the start of CUDA against the time that the GPU saves.
    saved = (calls["cpu_default"] - calls["gpu_default"]) * usable_cores() / size["n_stored"]
    part.note(start_s=round(start_s, 3), gpu_entries_per_core=round(start_s / saved) if saved > 0 else None)
    if rsc.is_installed():
        _against_peer(part, stores, commands, calls)
    else:
        part.note(rsc="not installed")


def _calls(part: Part, entrants: dict[str, _Entrant]) -> Seconds:
    rounds = [{name: each.call() for name, each in entrants.items()} for _ in range(part.repeats + 1)][1:]
    medians = {
        name: {step: round(statistics.median(each[name][step] for each in rounds), 4) for step in steps}
        for name, steps in rounds[0].items()
    }
    part.note(calls=medians)
    return {name: steps["whole"] for name, steps in medians.items()}


def _best(seconds: Seconds, kind: str) -> float:
    """With or without nvCOMP."""
    return min(value for name, value in seconds.items() if name.startswith(f"gpu_{kind}"))


def _against_peer(part: Part, stores: dict[str, Path], commands: Seconds, calls: Seconds) -> None:
    """The peer is slow, so it runs once with each setting, and goes on with the fastest."""
    part.note(rsc=rsc.describe())

    def command(setting: str, kind: str) -> float:
        timing = measure.run(peer_command(part, setting, stores[kind]))
        part.note(**{f"rsc_{setting}_{kind}": timing.record()})
        return timing.median

    tried = {}
    for setting in rsc.SETTINGS:
        with part.attempt(f"rsc_{setting}"):
            tried[setting] = command(setting, "default")
    if not tried:
        return
    best = min(tried, key=tried.get)
    part.at_least("times_rsc_default_command", tried[best] / _best(commands, "default"), 10)
    part.at_least(
        "times_rsc_converted_command", command(best, "converted") / _best(commands, "converted"), 10
    )
    printed = measure.run(peer_command(part, best, part.store("small"), *stores.values())).output
    for kind, seconds in zip(stores, map(float, printed.split()[-len(stores) :]), strict=True):
        part.note(**{f"rsc_{best}_{kind}_call_s": seconds})
        part.at_least(f"times_rsc_{kind}_call", seconds / _best(calls, kind), 10)


def capped(part: Part) -> None:
    """The large atlas, with CuPy's pool capped."""
    path, out = part.store(part.capped_atlas), partial(Path, part.scratch)
    part.note(**_size(path))
    for device in ("gpu", "cpu"):
        command = _Entrant(device, path).command(out(device), f"CUPY_GPU_MEMORY_LIMIT={part.cap}")
        part.note(**{device: measure.run(command).record()})
    _against_cpu(part, gpucycle.read_result(out("cpu")), gpucycle.read_result(out("gpu")))


def cores(part: Part) -> None:
    """The CPU path on the large atlas, as a whole command, bound to 1, 4 and 16 cores."""
    allowed, seconds = sorted(os.sched_getaffinity(0))[: usable_cores()], {}
    command = _Entrant("cpu", part.store(part.capped_atlas)).command(Path(part.scratch, "out"))
    measure.run(command)
    for n in sorted({min(n, len(allowed)) for n in (1, 4, 16)}):
        timing = measure.run(["taskset", "-c", ",".join(map(str, allowed[:n])), *command])
        seconds[n] = timing.median
        part.note(**{f"on_{n}": timing.record()})
    if 16 in seconds:
        part.at_least("times_one_core", seconds[1] / seconds[16], 10)


def _size(path: Path) -> dict[str, int]:
    matrix = open_atlas(path).sources[0].matrix
    return {"n_cells": matrix.shape[0], "n_stored": matrix.n_stored}


def _against_cpu(part: Part, on_cpu: Any, on_gpu: Any) -> None:
    """A group's counts may differ by no more than the cells that lie on a boundary."""
    found = compare_cells(on_cpu.cells, on_gpu.cells)
    counts = [name for name in on_cpu.groups if name.startswith("n_")]
    moved = (on_cpu.groups[counts] - on_gpu.groups[counts]).abs().max(axis=None)
    part.note(against_cpu=found._asdict())
    part.must("gpu_equals_cpu", found.agrees and bool(moved <= found.other_phases))
