"""The package with PyTorch's tensors, streams and graphs."""

import pytest
import tombola
import torch
from torch.fx.experimental.proxy_tensor import make_fx

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@devices
def test_views_and_parameters_are_used_in_place(probes, device):
    x = torch.nn.Parameter(torch.arange(12.0, device=device).reshape(3, 4))
    whole, factor = torch.zeros(5, 3, device=device), torch.tensor([5.0], device=device).expand(4)
    with torch.no_grad():
        probes.scale(x.T, whole[1:], factor)
    assert torch.equal(whole[1:], 5 * x.T) and not whole[0].any()


def test_tensors_without_plain_memory_are_refused(probes):
    for x in (torch.ones(2, 2).to_sparse(), torch.ones(2, 2, device="meta")):
        with pytest.raises(tombola.Error, match="scale: x cannot be shared through DLPack"):
            probes.scale(x, torch.zeros(2, 2), 1)


def test_what_pytorch_keeps_outside_memory_is_refused(probes):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
            raise NotImplementedError

    out = torch.zeros(2)
    with pytest.raises(tombola.Error, match="scale: x .*a Wrapper has no memory of its own"):
        probes.scale(torch.Tensor._make_wrapper_subclass(Wrapper, (2,)), out)
    with pytest.raises(tombola.Error, match="scale: x is a view with the negative bit"):
        probes.scale(torch.tensor([1j, 2j]).conj().imag, out)
    with pytest.raises(tombola.Error, match="scale: x is being traced"):
        make_fx(lambda x: probes.scale(x, out))(torch.ones(2))
    with pytest.raises(tombola.Error, match="scale: x"):
        torch.vmap(lambda x: probes.scale(x, out))(torch.ones(3, 2))


def test_no_gradient_is_lost_or_wrong(probes):
    weight, noise = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * noise).sum()
    tombola.normal(out=noise)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(tombola.Error, match="scale: x requires a gradient"):
        probes.scale(weight, noise)
    with pytest.raises(tombola.Error, match="normal: out requires a gradient"):
        tombola.normal(out=2 * weight)
    tombola.normal(out=weight)
    assert tombola.sample(weight, seed=0, position=0, temperature=0) == weight.argmax()
    with torch.inference_mode():
        assert probes.scale(torch.ones(1)) == 2


@devices
def test_outputs_are_made_beside_the_inputs_and_inputs_are_converted(device):
    logits, allowed = torch.randn(4, 1001, device=device), torch.rand(4, 1001) < 0.01
    temperature = torch.zeros(4, dtype=torch.float64, device=device)
    mask = allowed.pin_memory() if device == "cuda" else allowed
    tokens = tombola.sample(logits, seed=torch.arange(4, device=device), position=0, temperature=temperature, mask=mask)
    assert torch.equal(tokens, logits.masked_fill(~allowed.to(device), -torch.inf).argmax(-1))
    assert tombola.normal(size=3, dtype=torch.bfloat16, like=logits).device == logits.device


class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        out = torch.empty(1 << 19)
        tombola.set_threads(2)
        tombola.normal(out=out)
        return out[0].item()


@pytest.mark.filterwarnings("ignore")
def test_loader_workers_differ_after_pytorch_has_used_its_threads():
    torch.set_num_threads(2)
    torch.ones(1 << 20).exp()
    loader = torch.utils.data.DataLoader(Noise(), num_workers=2, multiprocessing_context="fork", timeout=60)
    assert len({float(number) for _ in range(2) for number in loader}) == 4


@devices
def test_bfloat16_and_bool_outputs_match_the_cpu(device):
    def draw(device):
        generator = tombola.Generator(4)
        numbers = torch.empty(1000, dtype=torch.bfloat16, device=device)
        coins = torch.empty(1000, dtype=torch.bool, device=device)
        tombola.uniform(generator, numbers)
        tombola.bernoulli(generator, coins, p=0.25)
        return numbers.cpu(), coins.cpu()

    numbers, coins = draw(device)
    assert 0.45 < numbers.float().mean() < 0.55 and 200 < coins.sum() < 300
    assert all(map(torch.equal, (numbers, coins), draw("cpu")))


@devices
def test_bad_data_is_raised_by_the_time_of_synchronize(probes, device):
    x = torch.tensor([[1], [-2]], dtype=torch.int32, device=device)
    with pytest.raises(tombola.Error, match="total: row 1: the sum is negative"):
        probes.total(x, torch.empty(2, dtype=torch.int32, device=device))
        tombola.synchronize()
    tombola.synchronize()


def test_a_state_tensor_is_read():
    state = torch.tensor([7, 8], dtype=torch.int64).view(torch.uint8)
    assert tombola.Generator.from_torch_state(state) == tombola.Generator(7, offset=8)


@needs_gpu
def test_devices_do_not_mix(probes):
    with pytest.raises(tombola.Error, match="scale: x must be on CUDA device 0 like the context, but is on the CPU"):
        probes.scale(torch.ones(2), torch.ones(2, device="cuda"))


@needs_gpu
def test_calls_follow_the_current_stream(probes):
    x, stream = torch.zeros(1000, device="cuda"), torch.cuda.Stream()
    probes.scale(x, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        x += 1
        probes.scale(x, x)
    probes.scale(x, x, cuda_stream=stream)
    stream.synchronize()
    assert (x == 4).all()


@needs_gpu
def test_a_graph_draws_anew_at_each_replay(probes):
    generator, graph = tombola.Generator(6), torch.cuda.CUDAGraph()
    state = generator.to_array(torch.empty(3, dtype=torch.int64, device="cuda"))
    out, expected = torch.empty(2, 500, dtype=torch.int32, device="cuda"), torch.empty(2, 500, dtype=torch.int32)
    with torch.cuda.graph(graph):
        with pytest.raises(tombola.Error, match="every replay would give the same numbers"):
            tombola.randint(generator, out)
        tombola.randint(state, out)
        probes.reverse(out, out)
    for _ in range(3):
        graph.replay()
        tombola.randint(generator, expected)
        assert torch.equal(out.cpu(), expected.flip(1))
    assert tombola.Generator.from_array(state) == generator


@needs_gpu
def test_two_graphs_may_be_replayed_at_once():
    rows, replays = 32, 1000
    seed, sides = torch.arange(rows, device="cuda"), []
    for _ in range(2):
        logits, tokens, graph = 3 * torch.randn(rows, 128256), torch.empty_like(seed), torch.cuda.CUDAGraph()
        expected = torch.empty(rows, dtype=torch.int64)
        tombola.sample(logits, expected, seed.cpu(), 0, top_k=50)
        logits, expected, wrong = logits.cuda(), expected.cuda(), torch.zeros_like(seed)
        with torch.cuda.graph(graph):
            tombola.sample(logits, tokens, seed, 0, top_k=50)
            wrong += tokens != expected
        sides.append((graph, torch.cuda.Stream(), wrong, (logits, tokens, expected)))
    torch.cuda.synchronize()
    for _, stream, _, _ in sides:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)  # so that both queues fill, and then run side by side
    for _ in range(replays):
        for graph, stream, _, _ in sides:
            with torch.cuda.stream(stream):
                graph.replay()
    torch.cuda.synchronize()
    assert [int(wrong.sum()) for _, _, wrong, _ in sides] == [0, 0]
