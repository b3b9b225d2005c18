"""Sparse matrices on the stand-in's device. As in CuPy, they hold no integers."""

import cupy
import numpy as np
from scipy import sparse


class spmatrix:
    ndim = 2

    def __init__(self, source, shape=None):
        if isinstance(source, cupy.ndarray):
            cupy.cuda.get_current_stream().synchronize()
            source = source._values
        if not isinstance(source, tuple):
            host = self._host_type(source)
            source, shape = map(cupy.asarray, (host.data, host.indices, host.indptr)), host.shape
        self.data, self.indices, self.indptr = source
        self.shape, self.dtype, self.nnz = shape, self.data.dtype, len(self.data)
        if self.dtype not in (np.bool_, np.float32, np.float64):
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")

    def __getitem__(self, key):
        return type(self)(self._as_scipy()[key])

    def tocsr(self):
        return self if self.format == "csr" else csr_matrix(self._as_scipy())

    def _as_scipy(self):
        cupy.cuda.get_current_stream().synchronize()
        return self._host_type((self.data._values, self.indices._values, self.indptr._values), self.shape)


class csr_matrix(spmatrix):
    format, _host_type = "csr", sparse.csr_matrix


class csc_matrix(spmatrix):
    format, _host_type = "csc", sparse.csc_matrix


class coo_matrix:
    """anndata imports this name. No test makes one."""
