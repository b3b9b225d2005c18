"""SC1CC (Moussa and Măndoiu): cluster and order cells by the cycle, and find those that divide."""

from gpucycle.tools.sc1cc.result import Sc1ccResult
from gpucycle.tools.sc1cc.run import run_sc1cc

__all__ = ["Sc1ccResult", "run_sc1cc"]
