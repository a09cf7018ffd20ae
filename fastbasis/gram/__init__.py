"""From rows to their sums: the state, its triangular factor, and the routes that lead there."""
