"""The estimators' files, which hold arrays and JSON values, and never select code to run."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from osaka_agents.common.settings import CODE_SETTINGS
from osaka_agents.storage.state_files import load_state, read_metadata, save_state

FORMAT = 1
# A file may name only these. Any other name could select a download or a module to import.
TRUSTED_BACKBONES = ("facebook/dinov2-small", "timm/resnet18.a1_in1k")
_OMITTED = "<omitted>"


def write_model_file(path: str | os.PathLike[str], classifies: bool, state: dict[str, Any]) -> None:
    """Write the state that `OnlineEstimator.save` collects, with a marker in place of any code."""
    stored = state | {"attributes": {k: _encode_value(v) for k, v in state["attributes"].items()}}
    for section in ("parameters", "spec", "images"):
        stored[section] = state[section] and _replace_code(state[section], {})
    save_state(path, stored, {"estimator": _get_name(classifies), "format": FORMAT})


def read_model_file(
    path: str | os.PathLike[str], classifies: bool, backbone: Any, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the state in a file, with the caller's `backbone` and `settings` as its only code.

    Raises:
        ValueError: The file holds something else, or needs code that the caller did not pass.
    """
    metadata, name = read_metadata(path), _get_name(classifies)
    if metadata.get("estimator") != name:
        raise ValueError(f"{path} was not written by {name}.save")
    if metadata["format"] > FORMAT:
        raise ValueError(f"{path} has format {metadata['format']}: upgrade osaka-agents to read it")
    state, code = load_state(path), {**settings, "backbone": backbone}
    for section in ("parameters", "spec", "images"):
        state[section] = state[section] and _replace_code(state[section], code, path)
    return state | {"attributes": {k: _decode_value(v) for k, v in state["attributes"].items()}}


def _replace_code(
    values: Mapping[str, Any], code: Mapping[str, Any], path: object = None
) -> dict[str, Any]:
    """Replace each value that is or names code: by its entry in `code`, or else by a marker.

    Raises:
        ValueError: The values come from the file `path`, and `code` lacks an entry.
    """
    replaced = dict(values)
    for name, value in values.items():
        if name == "settings" and value:
            replaced[name] = _replace_code(value, code, path)
        elif _is_code(name, value):
            if path and code.get(name) is None:
                argument = "backbone=..." if name == "backbone" else f"settings={{{name!r}: ...}}"
                raise ValueError(f"{path} does not store its {name}: pass {argument} to load")
            replaced[name] = code.get(name, _OMITTED)
        elif value is not None and code.get(name) is not None and name == "backbone":
            replaced[name] = code[name]
    return replaced


def _is_code(name: str, value: Any) -> bool:
    if name == "posterior":
        return not isinstance(value, str) or value == _OMITTED
    is_trusted = name == "backbone" and value in TRUSTED_BACKBONES
    return name in CODE_SETTINGS and value is not None and not is_trusted


def _get_name(classifies: bool) -> str:
    return "OnlineClassifier" if classifies else "OnlineRegressor"


def _encode_value(value: Any) -> Any:
    """Convert an array of text or objects, which safetensors cannot store, to JSON values."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        items = [item.item() if isinstance(item, np.generic) else item for item in value]
        return {"items": items, "is_object": value.dtype == object}
    return value


def _decode_value(value: Any) -> Any:
    if isinstance(value, dict):
        return np.array(value["items"], object if value["is_object"] else str)
    return value
