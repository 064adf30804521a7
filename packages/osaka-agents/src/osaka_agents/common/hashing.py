"""Hashes of arrays, JSON values and files. Stored keys and checksums depend on the encoding."""

import hashlib
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

HASH_LENGTH = 16


def compute_hash(value: Any) -> str:
    """Hash nested arrays, tensors, bytes and JSON values. The order of dict keys is ignored."""
    digest = hashlib.sha256()
    for chunk in _serialize_value(value):
        digest.update(len(chunk).to_bytes(8))
        digest.update(chunk)
    return digest.hexdigest()[:HASH_LENGTH]


def hash_file(path: str | Path) -> str:
    """Hash a file's content."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:HASH_LENGTH]


def extend_hash(base: str, **additions: Any) -> str:
    """Hash `base` with the non-empty `additions`. With none, return `base` unchanged.

    Stored keys stay valid when a release starts to track an input that those runs do not have.
    """
    present = {name: value for name, value in additions.items() if value}
    return compute_hash([base, present]) if present else base


def _serialize_value(value: Any) -> Iterator[bytes | memoryview]:
    if isinstance(value, Mapping):
        yield from _serialize_value(
            ["mapping", *sorted(value.items(), key=lambda pair: str(pair[0]))]
        )
    elif isinstance(value, list | tuple):
        yield f"list of {len(value)}".encode()
        for item in value:
            yield from _serialize_value(item)
    elif isinstance(value, bytes):
        yield value
    elif hasattr(value, "untyped_storage"):  # As bytes, since NumPy lacks some of torch's types.
        yield f"{value.dtype}{list(value.shape)}".encode()
        flat = value.detach().cpu().contiguous().flatten()
        yield flat.view(sys.modules["torch"].uint8).numpy().data if len(flat) else b""
    elif isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        yield f"{value.dtype}{list(value.shape)}".encode()
        yield value.tobytes()
    else:
        yield json.dumps(value).encode()
