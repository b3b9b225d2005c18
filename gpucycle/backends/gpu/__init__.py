"""The GPU back end: the CUDA C++ in ``kernels/``, run by CuPy. Importing it touches no device.

``backends/protocol.py`` describes each function.
"""

from gpucycle.backends.gpu.place import finish, settle, survey
from gpucycle.backends.gpu.rows import get, keep, to_host
from gpucycle.backends.gpu.scan import scan
from gpucycle.backends.gpu.weigh import pick, project, weigh

__all__ = ["finish", "get", "keep", "pick", "project", "scan", "settle", "survey", "to_host", "weigh"]
