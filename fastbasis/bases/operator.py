"""`basis.operator(X)`: the design matrix as a SciPy `LinearOperator`."""

from __future__ import annotations

import numpy as np
from scipy.sparse.linalg import LinearOperator

from fastbasis.bases.evaluation import Evaluator, map_rows
from fastbasis.kernels.program import Program
from fastbasis.kernels.steps.matrix import allocate_zeros
from fastbasis.kernels.threads import limited_to
from fastbasis.sources import Source


class DesignOperator(LinearOperator):
    """Φ, computed anew from the source in each product, so that memory does not grow with N·M."""

    def __init__(self, evaluator: Evaluator, source: Source, threads: int | None) -> None:
        if not source.rereadable:
            raise TypeError(
                "An operator reads X again for each product, and this stream can be read only "
                "once. Pass an array, a table or files."
            )
        self._reader, self._matrix = evaluator.reader, evaluator.matrix
        self._source, self._threads = source, threads
        chunks = self._reader.chunks(source)
        n_rows = sum(chunk.n_rows for chunk in chunks) if source.n_rows is None else source.n_rows
        super().__init__(np.float64, (n_rows, self._matrix.size))

    def _matmat(self, coef: np.ndarray) -> np.ndarray:
        if np.iscomplexobj(coef):
            return self._matmat(coef.real) + 1j * self._matmat(coef.imag)
        program = Program(self._reader.n_columns)
        outputs = allocate_zeros(program, coef.shape[1])
        self._matrix.add_matvec(program, _as_floats(coef), outputs)
        with limited_to(self._threads):
            return map_rows(program, outputs, self._reader, self._source)

    def _rmatmat(self, vectors: np.ndarray) -> np.ndarray:
        if np.iscomplexobj(vectors):
            return self._rmatmat(vectors.real) + 1j * self._rmatmat(vectors.imag)
        vectors, n_inputs = _as_floats(vectors), self._reader.n_columns
        result = np.zeros((self.shape[1], vectors.shape[1]))
        for chunk in self._reader.chunks(self._source) if result.size else ():
            program = Program(n_inputs + vectors.shape[1])
            own = vectors[chunk.first_row : chunk.first_row + chunk.n_rows]
            blocks = [*self._reader.blocks(chunk), own]
            with limited_to(self._threads):
                result += self._matrix.rmatvec(program, program.columns[n_inputs:], blocks)
        return result

    def _rmatvec(self, vector: np.ndarray) -> np.ndarray:
        return self._rmatmat(vector.reshape(-1, 1))


def _as_floats(matrix: np.ndarray) -> np.ndarray:
    dense = matrix.toarray() if hasattr(matrix, "toarray") else matrix
    return np.require(dense, np.float64, ["ALIGNED", "ENSUREARRAY"])
