"""Many local functions: sparse normal equations, and their solution by a sparse Cholesky factor.

A symmetric matrix is held as a *half*: a CSR array X such that the matrix is X + Xᵀ.
"""
