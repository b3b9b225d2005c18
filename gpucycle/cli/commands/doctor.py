from typing import Any

from click import option

from gpucycle.cli.terminal import command, say
from gpucycle.errors import GpucycleError

_LIBRARIES = ("numpy", "numba", "dask", "anndata", "zarr", "h5py", "pyarrow", "pandas")
_OPTIONAL = ("cupy", "nvidia-libnvcomp", "dask-cuda", "rmm", "rapids-singlecell", "s3fs", "gcsfs")
_LEAST_AGREEMENT = 0.8
"""With the simulated angles. Unrelated angles give about 0."""


@command
@option("--require-gpu", is_flag=True, help="Fail if there is no usable GPU.")
def doctor(require_gpu: bool) -> None:
    """Show what is installed and which device runs, and check the GPU against the CPU."""
    import logging

    from gpucycle.backends import GPU_ENTRIES_PER_CORE, choose_device, find_gpu
    from gpucycle.machine import usable_cores

    _show_installation()
    cores, gpu = usable_cores(), find_gpu()
    _line("CPU", f"{cores} core{'s' * (cores > 1)}")
    if isinstance(gpu, str):
        _line("GPU", f"none to use ({gpu})")
        _line("--device auto", "the CPU")
    else:
        _line("GPU", _CARD.format_map(gpu))
        entries = f"{GPU_ENTRIES_PER_CORE * cores:,}"
        _line("--device auto", f"the GPU from {entries} stored entries, or for a matrix on it; else the CPU")
    if require_gpu:
        choose_device("gpu", 0, False)
    logging.getLogger("gpucycle").setLevel(logging.WARNING)
    _check(with_gpu=not isinstance(gpu, str))


_CARD = "{name}, {memory_gb} GB, compute capability {compute_capability}, driver for CUDA {driver_cuda}"


def _line(label: str, text: str) -> None:
    say(f"{label:<15}{text}")


def _show_installation() -> None:
    import platform
    from importlib.metadata import distributions

    from gpucycle._version import __version__

    found = {str(each.name).lower().replace("_", "-"): each.version for each in reversed([*distributions()])}
    optional = [f"{name} {found[name]}" for name in sorted(found) if name.startswith(_OPTIONAL)]
    _line(
        "gpucycle", f"{__version__}, on Python {platform.python_version()}, {platform.platform(terse=True)}"
    )
    _line("Libraries", ", ".join(f"{name} {found.get(name, 'MISSING')}" for name in _LIBRARIES))
    _line("Optional", ", ".join(optional) or "none")
    if len(builds := [name for name in found if name == "cupy" or name.startswith("cupy-cuda")]) > 1:
        raise GpucycleError(
            f"{' and '.join(builds)} overwrite each other's files. Uninstall them all, then install one."
        )


def _check(with_gpu: bool) -> None:
    import gpucycle
    from gpucycle.backends.agreement import compare_cells

    atlas = gpucycle.simulate.atlas(2_000, n_genes=8_000)

    def annotate(device: str, **options: Any) -> Any:
        return gpucycle.annotate(atlas, groupby="tissue", device=device, **options)

    on_cpu = annotate("cpu").cells
    agreement = gpucycle.stats.agreement(on_cpu["cc_theta"].to_numpy(), atlas.obs["theta_truth"].to_numpy())
    _line("CPU check", f"θ agrees with the truth at {agreement:.3f}, in {atlas.n_obs:,} simulated cells")
    if not agreement >= _LEAST_AGREEMENT:
        raise GpucycleError("The CPU's angles are wrong. Install gpucycle again, in a new environment.")
    if with_gpu:
        on_gpu, again = annotate("gpu"), annotate("gpu", block_size=200_000)
        found, repeats = compare_cells(on_cpu, on_gpu.cells), on_gpu.cells.equals(again.cells)
        _line(
            "GPU check",
            f"θ within {found.theta_error:.1e} rad of the CPU's, {found.other_phases} phases and "
            f"{found.other_totals} totals differ; another block size is {'not ' * (not repeats)}identical",
        )
        if not (found.agrees and repeats):
            raise GpucycleError(
                "The GPU's results are wrong. Use --device cpu, and report this output as a bug."
            )
    say("All checks passed.")
