"""From a triangular factor to coefficients, in NumPy and SciPy.

`coordinates` picks well-conditioned variables, and `problem` states least squares in them, with the
`rank` found on demand. Under `penalties`, the `variables` change to the `modes` of each term. The
`mixed` model eliminates those that go free, which leaves a `system` with one answer once its
`strengths` are chosen. The `solution` takes that answer back to the user's units, and `inference`
says how sure it is.

Beside that path, `lasso` and `inequalities` solve the problems that are not linear, and `stacked`
solves many small ones at once.
"""
