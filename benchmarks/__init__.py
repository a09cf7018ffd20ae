"""fastbasis beside its peers. `python -m benchmarks --help` tells how to run them."""

import os

# These hold OpenBLAS to a slower kernel, which would flatter us. NumPy reads them on import.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
