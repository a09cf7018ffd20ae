"""Compiled loops, and the threads that run them. Nothing here knows about bases or models.

Glossary:

- A *tile* is a small matrix that holds about a hundred rows of data and stays in cache.
- A *slot*, `tile[slot]`, is one quantity for all the rows of a tile: an input, a basis function or
  a prediction. Its values lie side by side, so that vector instructions work on many rows at once.
- A *step* is a kernel that reads some slots and writes others, or adds to a matrix of sums.
- A *program* is a list of steps. It is run on one tile after another.
- A *stencil* describes mostly zero rows, such as those of splines: a few slots hold the values
  that are not zero, and one slot tells which functions they belong to.
- A *lane* is one double in a vector, and a *quad* is a vector of four.
- A *block* is one of the user's 2-D arrays. Blocks stand side by side to make the columns.
"""
