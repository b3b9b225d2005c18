"""Run the kernels on an atlas's blocks, on this machine's threads or on a Dask cluster.

A *block* is a range of cells that one task reads. The *driver* is the process that the user started. What a
task makes of a block stays where the task ran, and later tasks are sent to it.
"""

from gpucycle.backends.rows import Rows
from gpucycle.engine.engine import Engine
from gpucycle.engine.panel import Panel
from gpucycle.engine.scan import Tap
from gpucycle.engine.workers import Workers

__all__ = ["Engine", "Panel", "Rows", "Tap", "Workers"]
