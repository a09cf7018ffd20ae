"""The variance of the mean at new rows, and draws from it."""
