"""Kernels for sparse normal equations: their sums, their Cholesky factor and its inverse."""
