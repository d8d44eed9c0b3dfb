"""run.py LIBRARY: runs test_LIBRARY.py, or exits with CTest's "skipped" if the library or pytest is missing."""

import importlib.util
import pathlib
import sys

for name in ("pytest", sys.argv[1]):
    if not importlib.util.find_spec(name):
        print(f"skipped: {sys.executable} has no {name}")
        sys.exit(77)

path = pathlib.Path(__file__).with_name(f"test_{sys.argv[1]}.py")
sys.exit(importlib.import_module("pytest").main([str(path), "-q", "-rs", "-p", "no:cacheprovider", *sys.argv[2:]]))
