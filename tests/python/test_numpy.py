"""The package with NumPy arrays: arguments, errors, generators and threads."""

import copy
import ctypes
import inspect
import pathlib
import pickle
import shutil
import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tombola

PHILOX_OF_ZEROS = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def words(count=3):
    return np.zeros(count, np.uint64)


def test_workspace_size_runs_nothing(probes):
    x, out = np.ones((4, 1024), np.int32), np.zeros((4, 1024), np.int32)
    assert probes.reverse.workspace_size(x, out=out) == x.nbytes and not out.any()
    with pytest.raises(tombola.Error, match="x is required"):
        probes.reverse.workspace_size(out=out)


def test_a_stock_operator_gives_the_known_answer():
    out, generator = np.empty(4, np.uint32), tombola.Generator(0)
    assert tombola.bits(gen=generator, out=out) is None
    assert out.tolist() == PHILOX_OF_ZEROS
    assert generator == tombola.Generator(0, offset=4)
    assert "bits" in tombola.__all__


def test_views_are_used_in_place(probes):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x.flags.writeable = np.lib.NumpyVersion(np.__version__) < "2.1.0"
    whole = np.zeros((4, 3, 4), np.float32)
    factor = np.arange(6, dtype=np.float32).reshape(2, 3)
    probes.scale(x[:, ::-1], whole[::2], factor=factor)
    assert (whole[::2] == x[:, ::-1] * factor[..., None]).all() and not whole[1::2].any()


@pytest.mark.parametrize("factor", [3, 3.0, np.float32(3), np.int8(3)])
def test_a_per_row_argument_takes_any_number(probes, factor):
    out = np.empty(2)
    probes.scale(np.array([1.0, 2.0]), out, factor)
    assert out.tolist() == [3, 6]


def test_scalars_keep_all_their_bits(probes):
    out = words(7)
    probes.echo(out, np.int64(-5), count=2**64 - 1, wide=-(2**63), ratio=None, real=0.1, flag=np.False_)
    assert out.tolist() == [2**64 - 5, 2**64 - 1, 2**63, 1, 0x3F000000, 0x3FB999999999999A, 0]


@pytest.mark.parametrize(
    "positional, keywords, message",
    [
        ([], {}, "echo: small is required"),
        ([6], {}, "echo: small must be from -5 to 5, got 6"),
        ([1.5], {}, "echo: small must be an integer, got the float 1.5"),
        (["1"], {}, "echo: small must be a number"),
        ([0, 2**64], {}, r"echo: count must be an integer from -2\^63 to 2\^64 - 1"),
        ([0], {"small": 0}, "echo: small was given twice"),
        ([0], {"smal": 0}, "echo: there is no argument 'smal'"),
        ([0] * 7, {}, "echo: expected at most 7 arguments, got 8"),
        ([0], {"cuda_stream": "fast"}, "echo: cuda_stream is not a stream"),
    ],
)
def test_bad_scalars_are_named(probes, positional, keywords, message):
    out = words(7)
    with pytest.raises(tombola.Error, match=message) as caught:
        probes.echo(out, *positional, **keywords)
    assert caught.value.status == tombola.Status.BAD_ARGUMENT and not out.any()


def test_bad_arrays_are_named(probes):
    frozen = np.zeros(2)
    frozen.flags.writeable = False
    with pytest.raises(tombola.Error, match="scale: out .*read.?only"):
        probes.scale(np.ones(2), frozen)
    with pytest.raises(tombola.Error, match="scale: x must be an array that supports DLPack, got <class 'list'>"):
        probes.scale([1.0, 2.0], np.zeros(2))
    with pytest.raises(tombola.Error, match="scale: x cannot be shared through DLPack"):
        probes.scale(np.ones(2, ">f8"), np.zeros(2))
    with pytest.raises(tombola.Error, match="peek: gen must be a tombola.Generator, got <class 'int'>"):
        probes.peek(5, words())


def test_arrays_that_would_be_misread_are_refused(probes):
    with pytest.raises(tombola.Error, match="scale: x .*its mask would be ignored"):
        probes.scale(np.ma.masked_array([1.0, 2.0], [True, False]), np.zeros(2))
    with pytest.raises(tombola.Error, match="randint: out cannot be an array of bools"):
        tombola.randint(None, np.zeros(9, bool))
    with pytest.raises(tombola.Error, match=r"targets must begin with the leading axes of logits, \[2, 3\]"):
        tombola.logprobs(np.zeros((2, 3, 9), np.float32), np.zeros((3, 2), np.int64), np.zeros((3, 2), np.float32))
    with pytest.raises(tombola.Error, match=r"seed must begin with the leading axes of logits, \[2, 3\]"):
        tombola.sample(np.zeros((2, 3, 9), np.float32), np.zeros(6, np.int64), np.arange(6).reshape(3, 2), 0)


def test_f64_parameters_and_bool_masks_are_converted():
    logits, allowed = np.tile(np.arange(70, dtype=np.float32), (2, 1)), np.zeros((2, 70), bool)
    allowed[0, [3, 33]] = allowed[1, [5, 68]] = True
    tokens = np.empty(2, np.int64)
    tombola.sample(logits, tokens, np.arange(2), 0, temperature=np.array([0.0, 0.01]), mask=allowed)
    assert tokens.tolist() == [33, 68]


def test_a_negative_seed_is_the_bits_of_its_i64():
    assert tombola.Generator(-5) == tombola.Generator(2**64 - 5)
    logits, tokens = np.zeros((1, 50000), np.float32), np.empty((4, 1), np.int64)
    for row, seed in zip(tokens, (2**64 - 5, -5, np.array([-5]), np.array([-5], np.int32))):
        tombola.sample(logits, row, seed, 0)
    assert len(np.unique(tokens)) == 1


def test_bad_data_raises_or_fills_the_status(probes):
    x, out, status = np.array([[1], [-2]], np.int32), np.zeros(2, np.int32), np.zeros(2, np.int32)
    with pytest.raises(tombola.Error, match="total: row 1: the sum is negative") as caught:
        probes.total(x, out)
    assert pickle.loads(pickle.dumps(caught.value)).status == tombola.Status.BAD_DATA
    probes.total(x, out, status=status)
    assert status[0] == 0 and probes.total.causes[status[1]] == "the sum is negative"


def test_an_array_with_only_the_old_protocol_works(probes):
    class Old:
        def __dlpack__(self, stream=None):
            return np.array([4.0]).__dlpack__()

        def __dlpack_device__(self):
            return 1, 0

    out = np.zeros(1)
    probes.scale(Old(), out)
    assert out[0] == 8


class Relabelled:
    """Host memory that claims to be on another DLPack device, or to be a copy."""

    def __init__(self, device=(1, 0), flags=0):
        self.device, self.flags = device, flags

    def __dlpack__(self, **options):
        capsule = np.zeros(1).__dlpack__(max_version=(1, 0))
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        ctypes.c_uint64.from_address(address + 24).value = self.flags
        (ctypes.c_int32 * 2).from_address(address + 40)[:] = self.device
        return capsule

    def __dlpack_device__(self):
        return self.device


needs_dlpack_1 = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy lacks DLPack 1")


@needs_dlpack_1
def test_managed_memory_does_not_choose_the_gpu(probes):
    with pytest.raises(tombola.Error, match="CUDA device 99 is past"):
        probes.scale(Relabelled((13, 0)), Relabelled((2, 99)))


@needs_dlpack_1
def test_a_copy_is_read_but_not_written(probes):
    out = np.ones(1)
    probes.scale(Relabelled(flags=2), out)
    assert out[0] == 0
    with pytest.raises(tombola.Error, match="out is written, but its library gave a copy"):
        probes.scale(out, Relabelled(flags=2))


def test_calls_keep_no_references(probes):
    x, out, generator = np.ones(3), words(), tombola.Generator(1)
    before = [sys.getrefcount(item) for item in (x, out, generator)]
    for _ in range(100):
        probes.peek(generator, out)
        probes.scale(x, factor=np.array(2.0), size=3)
        with pytest.raises(tombola.Error):
            probes.scale(x, out)
        with pytest.raises(tombola.Error):
            probes.scale(x, None, factor="2")
    assert [sys.getrefcount(item) for item in (x, out, generator)] == before


def test_operators_describe_themselves(probes):
    assert repr(probes.peek) == "<tombola operator peek(gen, out, spoil)>"
    assert probes.scale.__doc__.startswith("out = x * factor")
    assert "factor (float32, or float32 [rows], optional)" in probes.scale.__doc__
    assert str(inspect.signature(probes.scale)).startswith(
        "(x: Array, out: Array | bool | None = None, factor: float | Array | None = 2.0, *, size:"
    )
    assert probes.reverse in list(probes)
    with pytest.raises(AttributeError, match="no operator 'scales', only .*echo, "):
        probes.scales()


def test_only_libraries_of_operators_load(tmp_path):
    with pytest.raises(tombola.Error, match="missing.so"):
        tombola.load(tmp_path / "missing.so")
    with pytest.raises(tombola.Error, match="holds no Tombola operators"):
        tombola.load(tombola._native.__file__)


def test_a_rebuilt_library_is_loaded_anew(probes_path, tmp_path):
    path = shutil.copy(probes_path, tmp_path / "own.so")
    first = tombola.load(path)
    path.unlink()
    path.write_bytes(probes_path.read_bytes().replace(b"out = x * factor", b"OUT = x * factor"))
    second = tombola.load(path)
    assert [library.scale.__doc__[:3] for library in (first, second)] == ["out", "OUT"]
    assert first.scale(np.ones(1)) == second.scale(np.ones(1)) == 2


def test_the_default_generator_follows_its_seed(probes):
    out = words()
    tombola.seed_all(9)
    probes.peek(out=out)
    probes.peek(None, out)
    assert out.tolist() == [9, 0, 8] and tombola.default_generator.offset == 16
    assert tombola.Generator().seed != tombola.Generator().seed


def test_the_default_generator_can_be_replaced(probes, monkeypatch):
    out = words()
    monkeypatch.setattr(tombola, "default_generator", tombola.Generator(5, 6))
    probes.peek(out=out)
    assert out.tolist() == [5, 6, 0] and tombola.default_generator.offset == 8
    monkeypatch.setattr(tombola, "default_generator", 5)
    with pytest.raises(tombola.Error, match="default_generator must be a tombola.Generator"):
        probes.peek(out=out)


def test_an_array_serves_as_a_generator(probes):
    out, state = words(), tombola.Generator(2**64 - 1, 2, 4).to_array(np.zeros(3, np.int64))
    probes.peek(state, out)
    probes.peek(gen_state=state, out=out)
    assert out.tolist() == [2**64 - 1, 2, 12]
    assert tombola.Generator.from_array(state) == tombola.Generator(2**64 - 1, 2, 20)


def test_states_are_saved_and_restored():
    saved = (pathlib.Path(__file__).parents[1] / "runtime/fixtures/generator-1.state").read_bytes()
    generator = tombola.Generator.from_bytes(saved)
    assert (generator.seed, generator.stream) == (0x0123456789ABCDEF, 0xFEDCBA9876543210)
    assert generator.to_bytes() == saved
    assert pickle.loads(pickle.dumps(generator)) == copy.copy(generator) == eval(repr(generator))
    assert tombola.Generator(7, offset=8).to_torch_state() == struct.pack("<QQ", 7, 8)
    assert tombola.Generator.from_torch_state(struct.pack("<QQ", 7, 8)) == tombola.Generator(7, offset=8)


def test_children_are_repeatable_and_distinct():
    parent = tombola.Generator(3)
    children = parent.split(3)
    assert parent.offset == 12 and tombola.Generator(3, offset=8).split(1) == children[2:]
    children += [parent.fold(0), parent.fold(1)]
    assert len({child.seed for child in children}) == 5 and parent.fold(1) == children[4]
    parent.advance(2**40)
    assert parent.offset == 2**40 + 12
    assert tombola.tvm_key(5 + (6 << 192)) == [5, 0, 0, 6, 0, 0, 0, 0, 2**63, 0]


@pytest.mark.parametrize(
    "action, message",
    [
        (lambda: tombola.Generator(2**64), "seed must be an integer from -2"),
        (lambda: tombola.Generator(1.0), "seed must be an integer from -2"),
        (lambda: tombola.Generator(0, offset=2), "offset must be a multiple of 4"),
        (lambda: tombola.Generator(0).advance(3), "words must be a multiple of 4"),
        (lambda: tombola.Generator.from_bytes(bytes(32)), "not a saved Tombola generator"),
        (lambda: tombola.Generator.from_array(np.zeros(3)), "three 64-bit integers"),
        (lambda: tombola.tvm_key(2**256), r"2\^256"),
        (lambda: tombola.set_threads(-1), "threads must be from 0"),
    ],
)
def test_bad_generator_arguments_are_named(action, message):
    with pytest.raises(tombola.Error, match=message):
        action()


def test_threads_that_share_a_generator_never_repeat(probes):
    generator = tombola.Generator(1)

    def offset_of_a_call(_):
        out = words()
        probes.peek(generator, out)
        return int(out[2])

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(offset_of_a_call, range(4000))) == list(range(0, 32000, 8))


def test_the_thread_count_changes_no_result():
    outputs = [np.empty(1 << 20, np.uint32) for _ in range(3)]
    for threads, out in zip((1, 3, 0), outputs):
        tombola.set_threads(threads)
        tombola.bits(tombola.Generator(5), out)
    assert (outputs[0] == outputs[1]).all() and (outputs[0] == outputs[2]).all()
