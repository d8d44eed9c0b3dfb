"""tombola.torch.logprobs and its gradient, beside plain PyTorch."""

import copy

import pytest
import tombola
import tombola.torch
import torch
import transformers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def plain_logprobs(logits, targets, temperature=1.0, entropy=True, mask=None):
    scaled = logits.double() / torch.as_tensor(temperature, device=DEVICE)[..., None]
    whole = (scaled if mask is None else scaled.masked_fill(~mask, -1e30)).log_softmax(-1)
    chosen = whole.gather(-1, targets.clamp(min=0)[..., None])[..., 0] * (targets >= 0)
    return (chosen, -(whole.exp() * whole).sum(-1)) if entropy else chosen


def values_and_gradient(function, logits, targets, **options):
    logits = logits.clone().requires_grad_()
    result = function(logits[:, :-1], targets[:, 1:], **options)
    results = result if options.get("entropy") else (result,)
    sum((index + 0.5) * part.square().sum() + part.sum() for index, part in enumerate(results)).backward()
    return [part.float() for part in (*results, logits.grad)]


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("case", ["plain", "entropy", "rows and mask", "bfloat16"])
def test_values_and_gradients_are_pytorchs(case, is_compiled):
    torch.manual_seed(0)
    logits, targets = 3 * torch.randn(2, 6, 1001, device=DEVICE), torch.randint(1001, (2, 6), device=DEVICE)
    mask = (torch.rand(2, 5, 1001, device=DEVICE) < 0.3).scatter_(-1, targets[:, 1:, None], True)
    targets[0, 2] = -100
    options = {"entropy": case != "plain", "temperature": 0.7}
    if case == "rows and mask":
        options.update(temperature=0.5 + torch.rand(2, 5, device=DEVICE), mask=mask)
    logits, tolerance = (logits.bfloat16(), 1e-2) if case == "bfloat16" else (logits, 1e-4)
    function = tombola.torch.logprobs
    if is_compiled:
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    ours, theirs = (values_and_gradient(each, logits, targets, **options) for each in (function, plain_logprobs))
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    assert ours[0][0, 1] == 0 and (case != "plain" or not ours[-1][0, 1].any())


def test_a_gradient_that_it_lacks_is_refused():
    logits, targets = torch.randn(2, 9, requires_grad=True), torch.tensor([1, 2])
    with pytest.raises(tombola.Error, match="temperature requires a gradient"):
        tombola.torch.logprobs(logits, targets, torch.ones(2, requires_grad=True))
    with pytest.raises(tombola.Error, match="logits requires a gradient"):
        torch.autograd.grad(tombola.torch.logprobs(logits, targets).sum(), logits, create_graph=True)


def test_training_gpt2_follows_plain_pytorch():
    try:
        start = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2").to(DEVICE)
        tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    except OSError as error:
        pytest.skip(f"GPT-2 could not be fetched: {error}")
    ids = tokenizer("A tombola is a drum of tickets, drawn by lot.", return_tensors="pt").input_ids.to(DEVICE)
    targets, losses = ids[:, 1:].clone(), []
    targets[0, 0] = -100
    for function in (tombola.torch.logprobs, plain_logprobs):
        model = copy.deepcopy(start)
        optimizer = torch.optim.SGD(model.parameters(), lr=3e-4)
        for _ in range(3):
            chosen, entropy = function(model(ids).logits[:, :-1], targets, 0.9, entropy=True)
            loss = -chosen.mean() - 0.1 * entropy.mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert losses[:3] == pytest.approx(losses[3:], abs=2e-3) and losses[2] < losses[0] - 0.3
