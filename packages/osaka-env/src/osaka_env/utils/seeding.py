"""Random generators that are independent even if their seeds are equal or adjacent."""

import contextlib
import random
import sys
import zlib
from collections.abc import Iterator

import numpy as np

from osaka_env.utils.validation import check_integer


def create_rng(seed: int, tag: str, *indices: int) -> np.random.Generator:
    """Return the generator of `seed` for the purpose `tag`, such as `"agent"`, and `indices`."""
    check_integer("seed", seed, minimum=0)
    key = (zlib.crc32(tag.encode()), *indices)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def draw_seed(rng: np.random.Generator) -> int:
    """Draw a seed below 2**53, which JSON stores exactly and torch accepts."""
    return int(rng.integers(2**53))


@contextlib.contextmanager
def preserve_global_generators() -> Iterator[None]:
    """Restore the generators that an agent may use without owning them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, python_state)
        stack.callback(np.random.set_state, numpy_state)
        if torch := sys.modules.get("torch"):
            gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
            stack.enter_context(torch.random.fork_rng(gpus))
        yield
