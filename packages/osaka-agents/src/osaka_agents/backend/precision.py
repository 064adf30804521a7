"""The arithmetic precision of convolutions and backbones."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Literal

import torch

Precision = Literal["float32", "tf32", "bfloat16"]

_precision: ContextVar[Precision] = ContextVar("precision", default="float32")


@contextlib.contextmanager
def use_precision(precision: Precision, device: torch.device) -> Iterator[None]:
    """Apply a precision to the enclosed operations, whatever torch's global flags are.

    Torch lets cuDNN use TF32 by default, which `"float32"` disables. Matrix products never use
    TF32, because the optimizers and `tide`'s head need full precision.
    """
    backends: Any = torch.backends
    flags = (backends.cudnn.conv, backends.cuda.matmul) if device.type == "cuda" else ()
    previous = [flag.fp32_precision for flag in flags]
    modes = ("ieee" if precision == "float32" else "tf32", "ieee")
    token = _precision.set(precision)
    try:
        for flag, mode in zip(flags, modes, strict=False):
            flag.fp32_precision = mode
        yield
    finally:
        for flag, mode in zip(flags, previous, strict=True):
            flag.fp32_precision = mode
        _precision.reset(token)


def get_activation_dtype(weight_dtype: torch.dtype) -> torch.dtype:
    """Return the dtype of a network's activations under the current precision."""
    return torch.bfloat16 if _precision.get() == "bfloat16" else weight_dtype
