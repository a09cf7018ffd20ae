"""`python -m fastbasis`."""

import sys

from fastbasis.cli import main

if __name__ == "__main__":
    sys.exit(main())
