"""Steps that add up products of slots: Gram matrices, moments and the sums of groups."""
