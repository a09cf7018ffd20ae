"""The same rows on a grid of twice the spacing. Strengths that suit it are a close start."""

from __future__ import annotations

import functools

import numpy as np
from scipy import sparse

from fastbasis.bases.basis import with_families
from fastbasis.bases.families.surface import Surface
from fastbasis.design.training import Training
from fastbasis.design.working import WorkingForm
from fastbasis.gram.sparse_sums import SparseSums

_FEWEST_FUNCTIONS = 2400  # A smaller surface is quick enough to search from any start.


def coarsened(training: Training, sums: SparseSums) -> tuple[Training, SparseSums] | None:
    """It gives None if no surface is large. Coarse functions are sums of fine ones."""
    families = list(training.basis.families())
    large = [own for own in families if isinstance(own, Surface) and own.size > _FEWEST_FUNCTIONS]
    if not large or sums.reference is not None:
        return None
    basis = with_families(training.basis, (f.rescaled(2) if f in large else f for f in families))
    form, changes = WorkingForm(basis), []
    if len(form.blocks) != len(training.form.blocks):
        return None
    for fine, coarse in zip(training.form.blocks, form.blocks, strict=True):
        factors = [sparse.eye_array(len(fine.monomials))]
        for (own, _), (wider, _) in zip(fine.factors, coarse.factors, strict=True):
            if isinstance(own, Surface) and isinstance(wider, Surface) and own != wider:
                factors += map(_subdivision, own.shape, wider.shape)
            else:
                factors.append(sparse.eye_array(own.size))
        changes.append(functools.reduce(lambda slow, fast: sparse.kron(slow, fast, "csr"), factors))
    change = sparse.csr_array(sparse.block_diag(changes, "csr"))
    return training._replace(basis=basis, form=form), sums.transformed(change)


def _subdivision(n_fine: int, n_coarse: int) -> sparse.csr_array:
    """A quadratic B-spline is ¼, ¾, ¾ and ¼ of four on half its spacing."""
    fine = np.arange(n_fine)
    shares = np.where(fine % 2, 0.25, 0.75)
    values, columns = np.column_stack([shares, 1 - shares]), np.add.outer(fine // 2, [0, 1])
    pointers = np.arange(0, 2 * n_fine + 1, 2, dtype=np.int32)
    entries = values.ravel(), columns.ravel().astype(np.int32), pointers
    return sparse.csr_array(entries, (n_fine, n_coarse))
