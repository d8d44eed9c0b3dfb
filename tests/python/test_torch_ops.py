"""tombola.torch: the operators under torch.compile, export and CUDA graphs."""

import pytest
import tombola
import tombola.torch
import torch
from torch.fx.experimental.proxy_tensor import make_fx

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def batch(rows, device="cpu"):
    return 3 * torch.randn(rows, 500, device=device), torch.arange(rows, device=device)


def same(first, second):
    return len(first) == len(second) and all(map(torch.equal, first, second))


def step(logits, seed, position, operators=tombola.torch):
    result = operators.sample(logits + 1, seed=seed, position=position, top_p=0.9, logprob=True)
    return result.tokens + 1, result.logprob, operators.top_k(logits, k=3, largest=False).indices


@devices
def test_one_compiled_graph_serves_every_batch_and_position(device):
    compiled = torch.compile(
        step, fullgraph=True, dynamic=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    for rows in (4, 5, 9):
        arguments = *batch(rows, device), 10 + rows
        with torch._dynamo.config.patch(error_on_recompile=rows > 4):
            assert same(compiled(*arguments), step(*arguments, operators=tombola))


@devices
def test_inductor_keeps_each_draw_and_moves_the_state(device):
    def draw_twice(state):
        return tombola.torch.normal(state, size=(2, 3)), tombola.torch.normal(state, size=(2, 3))

    compiled = torch.compile(draw_twice, fullgraph=True)
    generator = tombola.Generator(7)
    state = generator.to_array(torch.empty(3, dtype=torch.int64, device=device))
    for _ in range(2):
        assert same(compiled(state), draw_twice(generator.to_array(torch.empty_like(state))))
        generator.advance(16)
    assert tombola.Generator.from_array(state) == generator


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_the_operator(strict, tmp_path):
    class Sampler(torch.nn.Module):
        def forward(self, logits, seed):
            return step(logits, seed, 2**64 - 1)

    rows = torch.export.Dim("rows")
    program = torch.export.export(Sampler(), batch(4), dynamic_shapes=({0: rows}, {0: rows}), strict=strict)
    assert "torch.ops.tombola.sample" in str(program)
    torch.export.save(program, tmp_path / "sampler.pt2")
    arguments = batch(7)
    for form in (torch.export.load(tmp_path / "sampler.pt2"), program.run_decompositions({})):
        assert same(form.module()(*arguments), step(*arguments, 2**64 - 1, operators=tombola))


def test_own_operators_are_registered_too(probes_path):
    own = tombola.torch.load(probes_path)
    assert tombola.torch.load(probes_path) is own

    def in_place(x, factor):
        own.scale(x, x, factor)
        return own.scale(x, factor=10)

    graph = make_fx(in_place)(torch.ones(2, 3), torch.ones(2))
    assert "tombola_libprobes.scale" in graph.code
    for form in (in_place, graph, torch.compile(in_place, fullgraph=True, backend="aot_eager")):
        x = torch.ones(2, 3)
        assert form(x, torch.tensor([2.0, 3.0]))[:, 0].tolist() == [20, 30] and x[:, 0].tolist() == [2, 3]


def test_a_fill_is_a_tensor():
    expected = torch.from_numpy(tombola.uniform(tombola.Generator(2), size=5))
    assert torch.equal(tombola.torch.uniform(tombola.Generator(2), size=5, device="cpu"), expected)


def test_what_a_graph_would_get_wrong_is_refused():
    with pytest.raises(tombola.Error, match="in a graph, gen must be a tensor"):
        make_fx(lambda x: x + tombola.torch.normal(size=3))(torch.ones(3))
    with pytest.raises(tombola.Error, match="sample_probs: logits requires a gradient"):
        make_fx(lambda x: tombola.torch.sample_probs(x))(torch.ones(3, requires_grad=True))
    with pytest.raises(tombola.Error, match="sample: history must be an array"):
        make_fx(lambda x: tombola.torch.sample(x, seed=0, position=0, history=[1]))(torch.ones(3))


@needs_gpu
def test_compiled_cuda_graphs_read_their_inputs_again():
    compiled = torch.compile(lambda *arguments: step(*arguments), fullgraph=True, mode="reduce-overhead")
    for position in range(5):
        logits, seed = batch(8, "cuda")
        arguments = logits, seed, torch.full_like(seed, position)
        assert same(compiled(*arguments), step(*arguments, operators=tombola))
