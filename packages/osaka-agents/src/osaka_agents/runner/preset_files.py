"""A user's preset, as the JSON file that `osaka tune` writes."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from osaka_agents.common.presets import DEFAULT
from osaka_agents.common.settings import CODE_SETTINGS
from osaka_agents.runner.registry import get_agent_name, is_same_agent
from osaka_agents.storage.files import write_atomically

FORMAT = 1
SUFFIX = ".json"
_NOT_STORED = (*CODE_SETTINGS, "weights")


def write_preset(
    path: Path, agent: str | type, settings: Mapping[str, Any], tuned_on: Mapping[str, Any]
) -> None:
    """Write a preset file. Settings that name code or are not JSON are listed under `needs`."""
    settings = {k: v for k, v in settings.items() if k != "device"}
    base, name = settings.pop("preset", DEFAULT), get_agent_name(agent)
    if str(base).endswith(SUFFIX):
        base, settings = read_preset(base, name, settings)
    stored = {k: v for k, v in settings.items() if k not in _NOT_STORED and _is_json(v)}
    content = {"format": FORMAT, "agent": name, "extends": base, "settings": stored}
    content |= {"needs": [k for k in settings if k not in stored], "tuned_on": tuned_on}
    write_atomically(path, (json.dumps(content, indent=2) + "\n").encode())


def read_preset(
    path: str | Path, agent: str, overrides: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    """Return the named preset that a file extends, and its settings merged with `overrides`."""
    try:
        content = json.loads(Path(path).read_bytes())
        is_newer = content["format"] > FORMAT
        owner, settings = (agent, {}) if is_newer else (content["agent"], {**content["settings"]})
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a preset from `osaka tune`: {error!r}") from None
    if is_newer:
        raise ValueError(f"{path} has format {content['format']}: upgrade osaka-agents to read it")
    if not is_same_agent(owner, agent):
        raise ValueError(f"{path} is a preset of {owner}, not of {agent}")
    # A file must never choose the code that runs.
    for name in (*content.get("needs", ()), *(settings.keys() & _NOT_STORED)):
        if name not in overrides:
            raise ValueError(f"{path} was made with {name}=, so give the same one again")
    return content.get("extends", DEFAULT), settings | dict(overrides)


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True
