"""tombolac and a linker, with the libraries that they need. `tombola.compile` finds them here."""

import os
import sys


def main() -> None:
    """The command tombolac."""
    os.execv(os.path.join(os.path.dirname(__file__), "bin", "tombolac"), sys.argv)
