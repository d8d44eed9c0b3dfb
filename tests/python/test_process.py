"""The package as a guest in a process: forks, memory and symbols."""

import ctypes
import multiprocessing
import pathlib
import re
import threading

import numpy as np
import pytest
import tombola

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def draw():
    out = np.empty(1 << 19, np.uint32)
    tombola.bits(out=out)
    return tuple(out[:4].tolist())


def in_child(function):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function).get(timeout=60)


def test_each_child_has_its_own_numbers_and_a_seeded_run_repeats():
    runs = []
    for _ in range(2):
        tombola.seed_all(3)
        runs.append([in_child(draw), in_child(draw), draw()])
    assert len(set(runs[0])) == 3 and runs[0] == runs[1]
    tombola.seed_all(3)
    assert draw() == runs[0][2]


def test_a_child_draws_though_another_thread_was_drawing():
    stop, out = threading.Event(), np.empty(1 << 23)

    def keep_drawing():
        while not stop.is_set():
            tombola.normal(out=out)

    thread = threading.Thread(target=keep_drawing)
    thread.start()
    try:
        assert len({in_child(draw) for _ in range(3)}) == 3
    finally:
        stop.set()
        thread.join()


def test_workspace_can_be_given_back(probes):
    def resident_bytes():
        return 4096 * int(pathlib.Path("/proc/self/statm").read_text().split()[1])

    x = np.ones((1, 1 << 24), np.int32)
    probes.reverse(x, x)
    before = resident_bytes()
    tombola.release_workspace()
    assert before - resident_bytes() > 0.9 * x.nbytes


def test_only_tombolas_own_symbols_become_global():
    assert hasattr(ctypes.CDLL(None), "tombola_launch") and not hasattr(ctypes.CDLL(None), "omp_get_max_threads")


def test_the_extension_parses_no_argument_by_length():
    """Built with Python 3.13's headers, such a format fails on every older interpreter."""
    sources = (pathlib.Path(__file__).parents[2] / "python/native").glob("*.c")
    formats = [found for path in sources for found in re.findall(r'PyArg_Parse\w*\(\w+, "(.*?)"', path.read_text())]
    assert formats and "#" not in "".join(formats)


def test_a_stream_is_waited_for_on_its_own_gpu_only(monkeypatch):
    class Stream:
        cuda_stream, device_index = 0x1000, 1

    waits = []
    monkeypatch.setattr(tombola._native, "open_devices", lambda: 0b11)
    monkeypatch.setattr(tombola._native, "synchronize", lambda *site: waits.append(site))
    tombola.synchronize(Stream())
    tombola.synchronize(0x2000, device="cuda:0")
    assert waits == [(1, 0x1000), (0, 0x2000)]
    with pytest.raises(tombola.Error, match="say with device="):
        tombola.synchronize(0x2000)
