"""Find out whether this process can run kernels, by running one."""

from __future__ import annotations

from functools import cache
from typing import Any

import cupy as cp
import numpy as np

from gpucycle.backends.gpu import nvcomp
from gpucycle.backends.gpu.cells import count_groups

_OLDEST = (7, 0)  # for __match_any_sync


@cache
def start() -> dict[str, Any]:
    """Start CUDA and describe the device. Whatever stands in the way is raised."""
    runtime = cp.cuda.runtime
    runtime.free(0)  # starts CUDA without the GIL, which getDevice and setDevice would hold all the while
    properties = runtime.getDeviceProperties(runtime.getDevice())
    name, capability = properties["name"].decode(), (properties["major"], properties["minor"])
    if capability < _OLDEST:
        raise RuntimeError(f"the {name} is older than compute capability {_OLDEST[0]}.{_OLDEST[1]}")
    count_groups(np.zeros(1, np.int32), np.zeros(1, np.int16), 1, 1)
    if nvcomp.is_wanted():
        nvcomp.library()
    return {
        "name": name,
        "memory_gb": round(properties["totalGlobalMem"] / 1e9, 1),
        "compute_capability": "{}.{}".format(*capability),
        "n_devices": runtime.getDeviceCount(),
        "driver_cuda": _version(runtime.driverGetVersion()),
        "runtime_cuda": _version(runtime.runtimeGetVersion()),
        "cupy": cp.__version__,
    }


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"
