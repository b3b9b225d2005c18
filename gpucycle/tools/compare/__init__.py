"""Compare conditions with a baseline: from two arms of a trial to a screen of thousands of treatments."""

from gpucycle.tools.compare.design import Design
from gpucycle.tools.compare.run import Comparison, compare_inputs

__all__ = ["Comparison", "Design", "compare_inputs"]
