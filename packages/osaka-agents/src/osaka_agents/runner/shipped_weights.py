"""The weights that are part of the package, and their transfer to other tasks and agents.

A network's features do not depend on the size of a task or on the agent that adapts them. One file
therefore serves every `ways`, `shots` and `labels`, and every agent whose `donor` is its owner.
A control policy serves only the settings that it was trained with.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym

from osaka_agents.common.hashing import compute_hash
from osaka_agents.common.presets import PAPER
from osaka_agents.runner.identity.built_ins import omit_added_defaults
from osaka_agents.runner.identity.run_spec import describe_pretraining
from osaka_agents.runner.metadata import convert_to_json
from osaka_agents.runner.pretraining_cache import load_weights
from osaka_agents.runner.privileges import get_privilege
from osaka_agents.runner.provenance import get_provenance
from osaka_agents.runner.registry import BUILT_IN
from osaka_agents.storage.state_files import SHIPPED_DIRECTORY, load_state, read_metadata
from osaka_env import ShowContext
from osaka_env.core.env import is_control
from osaka_env.core.protocols import GroupsPretrainingSettings, SharesPretraining, implements
from osaka_env.wrappers.rewrapping import list_pretraining_wrappers

TRANSFER_REVISION = 1  # Part of a run's identity. Increment it when `transfer_state` changes.
_TASK_KEYS = ("ways", "shots", "labels")


def can_transfer(agent: object, preset: str, overrides: Mapping[str, Any]) -> bool:
    """Return whether weights from another pre-training may replace the agent's own.

    Args:
        agent: A new agent.
        preset: The name of its preset. A paper's preset specifies the pre-training too.
        overrides: The settings that the user gave, any of which may request a pre-training.
    """
    if preset.startswith(PAPER) or not implements(agent, SharesPretraining):
        return False
    names = agent.pretraining_settings.keys() - {"dtype"}
    if implements(agent, GroupsPretrainingSettings):
        names.add(agent.pretraining_group)
    return names.isdisjoint(overrides) and overrides.get("shared_pretraining", True)


def find_shipped(agent: object, env: gym.Env[Any, Any]) -> dict[Path, dict[str, Any]]:
    """Return the metadata by path of the agent's owner's, or else donor's, files for `env`."""
    entry = BUILT_IN.get(name := get_provenance(agent).name)
    if not entry or _has_transform(env):
        return {}
    data = _describe_data(agent, env.get_wrapper_attr("identity") or {}, omit=_TASK_KEYS)
    for owner in filter(None, (entry.pretraining_owner or name, entry.donor)):
        candidates = sorted(SHIPPED_DIRECTORY.glob(f"{owner}-*.safetensors"))
        if files := {
            path: metadata
            for path in candidates
            if (metadata := read_metadata(path))["agent"] == owner
            and _describe_data(agent, metadata["benchmark"], omit=_TASK_KEYS) == data
        }:
            return files
    return {}


def load_shipped(agent: Any, env: gym.Env[Any, Any]) -> bool:
    """Load shipped weights, if they match the agent's pre-training or may be transferred to it.

    Returns:
        Whether weights were loaded.
    """
    if not (files := find_shipped(agent, env)):
        return False
    provenance, description = get_provenance(agent), describe_pretraining(agent, env)
    expected = _normalise_pretraining(agent, description)
    for path, metadata in files.items():
        if _normalise_pretraining(agent, metadata) == expected:
            load_weights(agent, path, "shipped")
            return True
    # A policy has no features that other settings could share.
    if not provenance.allows_transfer or is_control(env):
        return False
    state = load_state(path)
    provenance.weights_hash = compute_hash([TRANSFER_REVISION, state])
    agent.load_state_dict(transfer_state(state, agent.state_dict()))
    provenance.pretraining = description | {"source": "transferred", "transferred_from": metadata}
    return True


def transfer_state(source: Any, target: Any) -> Any:
    """Merge a pre-trained state into the initial state of another agent or task size.

    Entries that only `target` has, such as gates, keep their initial values. A tensor whose first
    axis differs is a head for another number of classes, and becomes zeros. Labels are permuted in
    each task, so a pre-trained head has no row that belongs to a particular class.

    Raises:
        ValueError: A tensor differs in another axis, so the networks are not the same.
    """
    import torch

    if isinstance(source, Mapping) and isinstance(target, Mapping):
        return {**target} | {k: transfer_state(v, target.get(k)) for k, v in source.items()}
    if not isinstance(target, torch.Tensor) or source.shape == target.shape:
        return source
    if source.shape[1:] != target.shape[1:]:
        raise ValueError(f"shipped weights of shape {source.shape} do not fit {target.shape}")
    return torch.zeros_like(target)


def _has_transform(env: gym.Env[Any, Any]) -> bool:
    """Return whether a wrapper may change what the weights were trained on."""
    # A policy also depends on rewards and dynamics, which any wrapper can change.
    transforms = gym.Wrapper if is_control(env) else gym.ObservationWrapper | gym.ActionWrapper
    wrappers = list_pretraining_wrappers(env)
    return any(isinstance(w, transforms) and not isinstance(w, ShowContext) for w in wrappers)


def _describe_data(
    agent: object, identity: Mapping[str, Any], omit: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Return the part of an env's `identity` that the pre-training of `agent` depends on."""
    description = {key: value for key, value in identity.items() if key not in omit}
    # Without a privilege, pre-training reads only the first family.
    if isinstance(checksums := description.get("data"), list):
        description["data"] = checksums[:1]
    if "family_probs" in description and "families" in description:
        if get_privilege(agent) is None:
            description["families"] = [*description["families"].values()][:1]
            del description["family_probs"]
        elif get_privilege(agent) == "context":  # `make` has the env before the wrapper is applied.
            description["shows_context"] = True
    return description


def _normalise_pretraining(agent: object, description: Mapping[str, Any]) -> Any:
    settings = omit_added_defaults(description["agent"], description["settings"])
    settings.pop("dtype", None)  # Shipped weights serve every dtype.
    data = _describe_data(agent, description["benchmark"])
    return convert_to_json([description["agent"], data, settings])
