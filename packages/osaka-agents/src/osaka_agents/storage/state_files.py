"""A state of tensors, arrays and JSON values as one safetensors file. Loading runs no code."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from osaka_agents.common.hashing import compute_hash
from osaka_agents.storage.files import write_atomically

SHIPPED_DIRECTORY = Path(__file__).with_name("weights")

FORMAT = 1
_METADATA_KEY = "osaka"


def save_state(path: str | os.PathLike[str], state: Any, metadata: Mapping[str, Any]) -> None:
    """Atomically write `state` with its JSON `metadata`. Any other object raises `TypeError`."""
    from safetensors.torch import save

    tensors: dict[str, Any] = {}
    header = {"format": FORMAT, "about": metadata, "state": _encode_state(state, "state", tensors)}
    header["checksum"] = compute_hash([header["state"], tensors])
    write_atomically(path, save(tensors, {_METADATA_KEY: json.dumps(header, default=repr)}))


def read_metadata(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the metadata of a file that `save_state` wrote."""
    return _read_header(path)["about"]


def load_state(path: str | os.PathLike[str]) -> Any:
    """Return the state in a file that `save_state` wrote."""
    from safetensors.torch import load

    header, tensors = _read_header(path), load(Path(path).read_bytes())
    tree = header["state"]
    if "checksum" in header and header["checksum"] != compute_hash([tree, tensors]):
        raise ValueError(f"{path} is damaged: its content does not match its checksum")
    return _decode_state(tree, tensors)


def _read_header(path: str | os.PathLike[str]) -> dict[str, Any]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        with safe_open(path, "numpy") as file:
            header: dict[str, Any] = json.loads((file.metadata() or {})[_METADATA_KEY])
        version, _ = header["format"], header["state"]
    except (SafetensorError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or not from `osaka pretrain`: {error}") from None
    if version > FORMAT:
        raise ValueError(f"{path} has format {version}: upgrade osaka-agents to read it")
    return header


def _encode_state(value: Any, name: str, tensors: dict[str, Any]) -> Any:
    """Return the JSON tree of `value`, and add copies of its arrays to `tensors`.

    As a recursive closure, this would keep `tensors` alive until the next full garbage collection.
    """
    import torch

    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        while name in tensors:
            name += "_"
        if isinstance(value, torch.Tensor):
            tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": name}
        tensors[name] = torch.from_numpy(np.array(value, order="C"))
        return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    if isinstance(value, Mapping):
        # Pairs, because the keys of an optimiser's state are integers.
        pairs = [
            [_encode_state(k, name, tensors), _encode_state(v, f"{name}/{k}", tensors)]
            for k, v in value.items()
        ]
        return {"dict": pairs}
    if isinstance(value, list | tuple):
        items = [
            _encode_state(item, f"{name}/{index}", tensors) for index, item in enumerate(value)
        ]
        return items if isinstance(value, list) else {"tuple": items}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"{name} is a {type(value).__name__}, not an array, tensor or JSON value")


def _decode_state(node: Any, tensors: Mapping[str, Any]) -> Any:
    match node:
        case {"tensor": name}:
            return tensors[name]
        case {"array": name}:
            return tensors[name].numpy()
        case {"scalar": name}:
            return tensors[name].numpy()[()]
        case {"dict": pairs}:
            return {
                _decode_state(key, tensors): _decode_state(value, tensors) for key, value in pairs
            }
        case {"tuple": items}:
            return tuple(_decode_state(items, tensors))
        case list():
            return [_decode_state(item, tensors) for item in node]
    return node
