"""What PyTorch's tensors need beyond DLPack. A call writes their memory behind PyTorch's back, so autograd must be
told, and whatever PyTorch would have recorded must be refused."""

from __future__ import annotations

from typing import Any

import torch
from torch._C import _is_torch_function_mode_enabled, _is_tracing, _len_torch_dispatch_stack
from torch.autograd.graph import increment_version

NO_GRADIENT = "requires a gradient, which this call cannot record: detach it, or use torch.no_grad()"
IS_NEGATED = "is a view with the negative bit: pass tensor.resolve_neg()"

# Builds without CUDA lack it, and never need it.
current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0)


def is_traced() -> bool:
    """Whether calls are being recorded in a graph, or run on fake tensors."""
    if _len_torch_dispatch_stack() or _is_torch_function_mode_enabled():
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        if get_proxy_mode() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):
            return True
    return _is_tracing()


def admit(read: list[torch.Tensor], written: list[torch.Tensor], writes_floats: bool) -> tuple[Any, str] | None:
    """Gives a tensor and what is wrong with it, or None. Integers have no gradient to lose, as with argmax."""
    if is_traced():
        return (read + written)[0], "is being traced, and the graph would lack this call: use tombola.torch"
    for tensor in read:
        if tensor.is_neg():
            return tensor, IS_NEGATED
        if writes_floats and tensor.requires_grad and torch.is_grad_enabled():
            return tensor, NO_GRADIENT
    for tensor in written:
        if tensor.is_neg():
            return tensor, IS_NEGATED
        if tensor.requires_grad and not tensor.is_leaf and torch.is_grad_enabled():
            return tensor, NO_GRADIENT
        increment_version(tensor)
    return None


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
