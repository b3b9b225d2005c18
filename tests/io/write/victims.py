"""Run in child processes, which are killed or run out of room."""

import os
import signal
import sys

import numpy as np
import pandas as pd

from gpucycle.errors import GpucycleError
from gpucycle.io.write.inplace import write_inplace
from gpucycle.results.folder import write_run, writing

N_CELLS = 3000


def results(seed):
    """Each seed has its own types, so that stale metadata would show."""
    rng = np.random.default_rng(seed)
    dtype = [np.float64, np.float32][seed % 2]
    obs = {
        "cc_theta": rng.random(N_CELLS).astype(dtype),
        "cc_phase": pd.Categorical.from_codes(
            rng.integers(-1, 2 + seed, N_CELLS), ["G0", "G1", "S"][: 2 + seed]
        ),
        "cc_proliferating": pd.array(rng.choice([True, False, None], N_CELLS), "boolean"),
    }
    return obs, {"X_cc": rng.random((N_CELLS, 2)).astype(dtype)}, {"cell_cycle": {"seed": seed}}


def signal_at(path, moment, how, counted):
    """Signal this process just before its file operation number ``moment``; count them in ``counted``."""

    def count(event, arguments):
        changes = event in (
            "os.rename",
            "os.mkdir",
            "os.remove",
            "os.rmdir",
            "os.chmod",
            "os.chown",
            "os.utime",
        )
        if changes or event in ("open", "fcntl.flock", "fcntl.ioctl"):
            staging = "/new" in str(arguments[0]) and (event != "os.rename" or "/new" in str(arguments[1]))
            reading = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR) and path.is_dir()
            inside = str(arguments[0]).startswith(str(path.parent)) or path.is_file()
            if inside and not reading and (not staging or event == "os.mkdir"):
                counted.value += 1
                if counted.value == moment:
                    os.kill(os.getpid(), how)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.addaudithook(count)


def write_result(out, text, names, command="annotate"):
    with writing(out, command) as folder:
        for name in names:
            (folder / name).write_text(text)
        write_run(folder, {"text": text}, command)


def write_result_until(out, moment, counted):
    signal_at(out, moment, signal.SIGKILL, counted)
    write_result(out, "new", ["both", "only new"])


def write_until(path, moment, how, counted):
    new = results(1)
    signal_at(path, moment, how, counted)
    try:
        write_inplace(path, *new)
    except KeyboardInterrupt:
        sys.exit(130)


def write_with_room(path, room):
    """The kernel refuses to let any file grow past ``room`` bytes, as it does on a full disk."""
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    try:
        write_inplace(path, *results(1))
    except GpucycleError as error:
        sys.exit(3 if "intact" in str(error) else 1)
