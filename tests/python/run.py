"""run.py FILE MODULE...: runs the tests of a file, or exits with CTest's "skipped" if a module or pytest is missing."""

import importlib.util
import sys

for name in ("pytest", *sys.argv[2:]):
    if not importlib.util.find_spec(name):
        print(f"skipped: {sys.executable} has no {name}")
        sys.exit(77)

sys.exit(importlib.import_module("pytest").main([sys.argv[1], "-q", "-rs", "-p", "no:cacheprovider"]))
