"""From a triangular factor to coefficients, in NumPy and SciPy.

`coordinates` picks well-conditioned variables, and `problem` states least squares in them, with the
`rank` found on demand. Under `penalties`, the `variables` change to the `modes` of each term. The
`mixed` model eliminates those that go free, which leaves a `system` with one answer. Its
`strengths` come from a `search`, which evaluates the `criteria` at points and along a `ray`. The
`solution` takes the answer back to the user's units, with its `posterior`, and names what is
`undetermined`.
"""
