"""What PyTorch's tensors need beyond DLPack. native/autograd.c takes its questions and reasons from here."""

from __future__ import annotations

from typing import Any

import torch
from torch._C import _is_torch_function_mode_enabled, _is_tracing, _len_torch_dispatch_stack

IS_TRACED = "is being traced, and the graph would lack this call: use tombola.torch"
NO_GRADIENT = "requires a gradient, which this call cannot record: detach it, or use torch.no_grad()"
IS_NEGATED = "is a view with the negative bit: pass tensor.resolve_neg()"

# Builds without CUDA lack it, and never need it.
current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0)
is_neg, is_grad_enabled, increment_versions = torch.Tensor.is_neg, torch.is_grad_enabled, torch._C._increment_version
trace_hints = (_len_torch_dispatch_stack, _is_torch_function_mode_enabled, _is_tracing)
"""If none of these is true, `is_traced` is not."""


def is_traced() -> bool:
    """Whether calls are being recorded in a graph, or run on fake tensors."""
    if _len_torch_dispatch_stack() or _is_torch_function_mode_enabled():
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        if get_proxy_mode() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):
            return True
    return _is_tracing()


def empty(shape: Any, dtype: Any, like: torch.Tensor) -> torch.Tensor:
    # PyTorch parses the shape faster as a keyword.
    return like.new_empty(size=shape, dtype=getattr(torch, dtype) if type(dtype) is str else dtype)


def convert(tensor: torch.Tensor, narrows: bool, packs: bool, cuda_device: int) -> torch.Tensor:
    # A copy, since PyTorch reuses pinned memory once it sees no work of its own on it.
    if cuda_device >= 0 and tensor.is_pinned():
        tensor = tensor.to(torch.device("cuda", cuda_device), non_blocking=True)
    if not packs:
        return tensor.float() if narrows else tensor
    bits = torch.nn.functional.pad(tensor, (0, -tensor.shape[-1] % 32)).contiguous()
    # A word of 8 bools times this constant has them all in its top byte, the first one lowest.
    gathered = bits.view(torch.int64) * 0x0102040810204080
    return gathered.view(torch.uint8)[..., 7::8].contiguous().view(torch.int32)
