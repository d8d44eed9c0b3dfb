import pathlib

import pytest
import tombola


@pytest.fixture(scope="session")
def probes_path():
    """The library of tests/runtime/probes.lua."""
    return pathlib.Path(tombola.__file__).parents[2] / "lib/libprobes.so"


@pytest.fixture(scope="session")
def probes(probes_path):
    return tombola.load(probes_path)
