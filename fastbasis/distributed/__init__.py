"""Work on Dask data where it lies: a task for each partition, and a tree that merges them."""
