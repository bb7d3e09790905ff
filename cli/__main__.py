"""`python -m satgrad.cli`."""

import sys

from satgrad.cli import main

if __name__ == "__main__":
    sys.exit(main())
