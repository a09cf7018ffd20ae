"""Arrays as plain data. Reading one checks it, since kernels trust its shape and its indices."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csr_array


def checked(array: Any, shape: tuple[int | None, ...], kind: str = "f") -> np.ndarray:
    """An array of finite floats, or of integers. None in the shape stands for any length."""
    if not isinstance(array, np.ndarray) or (array.dtype.kind, array.ndim) != (kind, len(shape)):
        raise ValueError("An array has the wrong type.")
    fits = all(wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True))
    if not (fits and np.isfinite(array).all()):
        raise ValueError("An array has the wrong shape, or is not finite.")
    return array.astype(np.float64 if kind == "f" else np.intp, copy=False)


def sparse_to_document(matrix: csr_array) -> dict[str, Any]:
    return {"indptr": matrix.indptr, "indices": matrix.indices, "data": matrix.data}


def sparse_from_document(document: dict[str, Any], shape: tuple[int, int]) -> csr_array:
    data, indices, indptr = (document[name] for name in ("data", "indices", "indptr"))
    if data.dtype != np.float64 or indices.dtype.kind != "i" or indptr.dtype.kind != "i":
        raise ValueError("A sparse matrix has the wrong types.")
    matrix = csr_array((data, indices, indptr), shape)
    matrix.check_format(full_check=True)
    if (np.diff(indptr) < 0).any() or not np.isfinite(data).all():
        raise ValueError("A sparse matrix is not valid.")
    return matrix
