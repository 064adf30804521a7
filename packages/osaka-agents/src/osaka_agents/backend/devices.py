"""Device selection, and the transfers between host and device."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

# The meta device computes shapes only, which lets tests detect reads without a GPU.
_DEVICE_TYPES = ("cpu", "cuda", "meta")


def resolve_device(name: str | torch.device) -> torch.device:
    """Return the device of this name. `"auto"` is a CUDA GPU if there is one, or else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    message = f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', got {name!r}"
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        raise ValueError(message) from None
    if device.type not in _DEVICE_TYPES:
        raise ValueError(f"{message}: other backends are not supported")
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(
            f"device={str(name)!r} requested, but torch {torch.__version__} finds "
            f"{count or 'no'} CUDA GPU{'s' * (count > 1)}; use device='auto' or 'cpu'"
        )
    return device


def upload(array: ArrayLike, device: torch.device) -> Tensor:
    """Copy an array to a new tensor on the device, without waiting for the device."""
    tensor = torch.from_numpy(np.array(array))
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def upload_into(buffer: Tensor, array: np.ndarray) -> None:
    """Copy an array into an existing tensor, without waiting for the device."""
    if buffer.is_cpu:
        buffer.numpy()[...] = array
        return
    # The pinned allocator does not reuse this block until the asynchronous copy has finished.
    staging = torch.empty(buffer.shape, dtype=buffer.dtype, pin_memory=buffer.is_cuda)
    staging.numpy()[...] = array
    buffer.copy_(staging, non_blocking=True)


def download(tensor: Tensor) -> np.ndarray:
    """Return a copy of a tensor's values. This waits for the device."""
    return tensor.detach().to("cpu", copy=True).numpy()


@contextlib.contextmanager
def seed_torch_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for the CPU and `device`, and restore them on exit."""
    with torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield
