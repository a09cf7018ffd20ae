"""Choosing the strengths of the penalties. The sparse solver shares the score and the search."""
