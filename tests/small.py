"""Fixtures of a small atlas and its result, for the folders whose ``conftest.py`` imports them."""

import multiprocessing
import os

import numpy as np
import pytest

import gpucycle


@pytest.fixture(scope="session")
def cells():
    """A small simulated atlas. Tests must not change it."""
    return gpucycle.simulate.atlas(1500, n_tissues=3, depth=2000)


@pytest.fixture(scope="session")
def expected(cells):
    return gpucycle.annotate(cells, groupby=["tissue"])


@pytest.fixture(scope="session")
def assert_same():
    """Compare two results: the angles on the circle, and the whole table of groups."""
    import pandas as pd

    def compare(found, wanted):
        assert found.cells["cell"].tolist() == wanted.cells["cell"].tolist()
        a, b = (np.exp(1j * result.column("cc_theta").astype(float)) for result in (found, wanted))
        np.testing.assert_allclose(a, b, atol=1e-5)
        pd.testing.assert_frame_equal(found.groups, wanted.groups, check_dtype=False, atol=1e-6)

    return compare


@pytest.fixture(scope="session")
def child():
    """Run a function of ``victims`` in a process of its own, and give its exit code."""
    if os.name != "posix":
        pytest.skip("needs POSIX signals and resource limits")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["anndata", "zarr", "pytest", "tests.io.write.victims"])

    def run(function, *arguments):
        process = context.Process(target=function, args=arguments)
        process.start()
        process.join(120)
        return process.exitcode

    run.counter = lambda: context.RawValue("i", 0)
    return run
