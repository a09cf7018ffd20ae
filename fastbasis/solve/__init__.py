"""From a triangular factor to coefficients: rank, penalties and their strengths. No Numba here."""
