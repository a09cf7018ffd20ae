"""From a triangular factor to coefficients, in NumPy and SciPy.

`coordinates` picks well-conditioned variables, and `problem` states least squares in them, with the
`rank` found on demand. `solution` adds `penalties`, which makes a `system` with one answer, chooses
their `strengths` by one of the `criteria`, and takes that answer back to the user's units.
"""
