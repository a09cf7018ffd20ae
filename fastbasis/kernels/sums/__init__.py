"""Steps that add up products of slots: dense, wide and sparse Gram matrices, and moments."""
