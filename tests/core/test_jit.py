"""Compiled loops: how they take arguments, and when their machine code is used again."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gpucycle
from gpucycle._jit import loop


@loop()
def _weigh(table, terms, out):
    (factor, offset), negate = terms
    for i in range(table.shape[0]):
        for j in range(table.shape[1]):
            out[i, j] = _affine(table[i, j], factor, offset) * (-1 if negate else 1)
    return negate, table.size, np.float32(factor), out.sum()


@loop(forceinline=True)
def _affine(value, factor, offset):
    return value * factor + offset


@loop()
def _divide(a, b):
    return a // b


@pytest.mark.parametrize(
    ("dtype", "view", "terms"),
    [
        (np.float32, np.s_[:], ((0.5, 2**40), False)),
        (np.uint8, np.s_[::-2, 1:], ((np.float32(1.5), np.int16(-3)), np.True_)),
        (np.float32, np.s_[:0], ((0.5, 1), True)),
    ],
)
def test_arrays_numbers_and_tuples_arrive_and_return(dtype, view, terms):
    table = np.arange(20, dtype=dtype).reshape(5, 4)[view]
    table.flags.writeable = False
    (factor, offset), negate = terms
    out, expected = np.empty(table.shape), (table.astype(float) * factor + offset) * (-1 if negate else 1)
    assert _weigh(table, terms, out) == (negate, table.size, factor, expected.sum())
    np.testing.assert_array_equal(out, expected)


def test_an_error_in_a_loop_is_raised_and_threads_share_it():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(_divide, range(0, 80, 10), [10] * 8)) == list(range(8))
    with pytest.raises(RuntimeError, match="_divide"):
        _divide(1, 0)


_SCRIPT = """
import sys
import numpy as np
from gpucycle._jit import loop

@loop()
def total(values):
    return {}

print(total(np.arange(4.0)), "numba" in sys.modules)
"""


@pytest.fixture
def run(tmp_path):
    def run(expression, **environment):
        (tmp_path / "script.py").write_text(_SCRIPT.format(expression))
        folders = {"NUMBA_CACHE_DIR": tmp_path / "named", "XDG_CACHE_HOME": tmp_path / "user"}
        environment = {
            **os.environ,
            "PYTHONPATH": Path(gpucycle.__file__).parents[1],
            **folders,
            **environment,
        }
        command = [sys.executable, tmp_path / "script.py"]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, check=True
        ).stdout.split()

    return run


def test_machine_code_is_used_again_unless_it_is_damaged_or_outdated(run, tmp_path):
    assert run("values[1:][2]") == ["3.0", "True"]
    assert run("values[1:][2]") == ["3.0", "False"]
    (file,) = tmp_path.glob("named/gpucycle/*")
    file.write_bytes(file.read_bytes()[:-100])
    assert run("values[1:][2]") == ["3.0", "True"]
    assert run("values[1:][1]") == ["2.0", "True"]


def test_a_cached_loop_can_allocate(run):
    assert run("values.copy()[3]") == run("values.copy()[3]") == ["3.0", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
def test_folders_that_cannot_be_written_are_passed_over(run, tmp_path):
    (tmp_path / "named").touch()
    assert run("values[3]", XDG_CACHE_HOME=tmp_path / "named") == ["3.0", "True"]
    assert run("values[3]") == ["3.0", "True"]
    assert run("values[3]") == ["3.0", "False"]
