import os

import pytest

import tombola


@pytest.fixture(scope="session")
def probes():
    """The operators of tests/runtime/probes.lua."""
    return tombola.load(os.environ["TOMBOLA_PROBES"])
