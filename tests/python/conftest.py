import pathlib

import pytest
import tombola


@pytest.fixture(scope="session")
def probes():
    """The operators of tests/runtime/probes.lua."""
    return tombola.load(pathlib.Path(tombola.__file__).parents[2] / "lib/libprobes.so")
