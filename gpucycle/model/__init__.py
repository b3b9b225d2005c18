"""The statistics: the reference, what a cell's counts say, each batch's calibration, and groups' figures.

Nothing here reads cells. It makes the tables that the kernels use, and works on the sums that they return.
"""
