"""The benchmark suite. bench/run.py is its command."""
