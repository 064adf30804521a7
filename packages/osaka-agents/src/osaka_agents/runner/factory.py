"""Building an agent for an env."""

import inspect
from pathlib import Path
from typing import Any

import gymnasium as gym

from osaka_agents.common.presets import DEFAULT, get_presets
from osaka_agents.common.settings import CODE_SETTINGS, Settings, describe_unknown_name
from osaka_agents.runner.catalogue import get_parameter_names, get_settings_type
from osaka_agents.runner.identity.agents import identify_agent
from osaka_agents.runner.preset_files import SUFFIX, read_preset
from osaka_agents.runner.pretraining_cache import load_weights
from osaka_agents.runner.provenance import get_provenance, needs_pretraining
from osaka_agents.runner.registry import (
    get_agent_name,
    get_pretraining_owner,
    is_same_agent,
    load_agent_class,
)
from osaka_agents.runner.shipped_weights import can_transfer, load_shipped
from osaka_agents.runner.tuning_prefix import find_prefix_length
from osaka_agents.storage.state_files import read_metadata
from osaka_env.core.env import check_single_env
from osaka_env.core.protocols import GroupsPretrainingSettings, HasSettings, implements
from osaka_env.evaluation.loop import check_agent_methods
from osaka_env.utils.validation import check_integer


def make(
    name: str | type,
    env: gym.Env[Any, Any],
    /,
    *,
    seed: int = 0,
    device: str = "auto",
    preset: str | Path = DEFAULT,
    weights: str | Path | None = None,
    **settings: Any,
) -> Any:
    """Build an agent. If there are shipped weights for it, it is already pre-trained.

    A paper's preset, or a pre-training setting in `settings`, rules out shipped weights unless they
    were trained in exactly that way.

    Args:
        name: A name that `osaka list` shows, a `"module:Class"`, or a class.
        env: The env that it will act in. The agent receives only its spaces.
        seed: The seed of the agent's own random numbers.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`, for agents that take a device.
        preset: The name of the settings to start from, which are selected by benchmark and nearest
            alpha; or a `.json` file from `osaka tune`.
        weights: A file from `osaka pretrain`. Its pre-training settings override the preset's.
        **settings: The agent's settings, which override both.

    Returns:
        An instance of the agent's class.

    Raises:
        ValueError: The name, the preset or a setting is invalid, or a file is of another agent.
        TypeError: The class does not implement the agent protocol.
    """
    check_single_env(env)
    seed = check_integer("seed", seed, minimum=0)
    cls, name, preset = load_agent_class(name), get_agent_name(name), str(preset)
    env_settings = env.get_wrapper_attr("settings")
    if preset.endswith(SUFFIX):
        preset_path, overrides = preset, settings | ({"weights": weights} if weights else {})
        preset, settings = read_preset(preset_path, name, overrides)
        settings.pop("weights", None)
        tuned_steps = find_prefix_length(preset_path, env)
        if tuned_steps > env_settings.get("warm_up", 0):
            raise ValueError(
                f"{preset_path} was tuned on the first {tuned_steps} steps of this table, so they "
                f"must not be scored: make the env with warm_up={tuned_steps}"
            )
    has_backbone = settings.get("backbone") is not None
    base = get_presets(cls).resolve(preset, env_settings, has_backbone=has_backbone)
    if weights is not None:
        stored = _read_pretraining_settings(weights, cls, name, settings)
        is_grouped = implements(cls, GroupsPretrainingSettings)
        base |= {cls.pretraining_group: stored} if is_grouped else stored
    overrides, settings = settings, base | settings
    arguments = _build_arguments(cls, name, settings, str(device))
    agent = cls(env.observation_space, env.action_space, seed=seed, **arguments)
    check_agent_methods(agent)

    if implements(agent, HasSettings) and isinstance(agent.settings, Settings):
        settings = dict(vars(agent.settings))
    provenance = get_provenance(agent)
    provenance.name, provenance.seed, provenance.settings = name, seed, settings
    if weights is not None:
        load_weights(agent, weights, source=Path(weights).name)
    elif needs_pretraining(agent):
        provenance.allows_transfer = can_transfer(agent, preset, overrides)
        load_shipped(agent, env)
    provenance.initial_weights_hash = provenance.weights_hash
    identify_agent(agent)  # Now, while the files are those that the constructor read.
    return agent


def _read_pretraining_settings(
    weights: str | Path, cls: type, name: str, overrides: dict[str, Any]
) -> dict[str, Any]:
    metadata = read_metadata(weights)
    if not is_same_agent(metadata["agent"], get_pretraining_owner(name)):
        raise ValueError(f"{weights} holds the weights of {metadata['agent']}, not of {name}")
    # For built-in agents these name code, and a file must never choose the code that runs.
    for setting in CODE_SETTINGS if get_settings_type(cls) else ():
        if metadata["settings"].pop(setting, None) is not None and setting not in overrides:
            raise ValueError(f"{weights} was made with {setting}=, so give the same one again")
    return metadata["settings"]


def _build_arguments(cls: type, name: str, settings: dict[str, Any], device: str) -> dict[str, Any]:
    """Return the keyword arguments for the constructor of `cls`, after checking its signature."""
    parameters = inspect.signature(cls).parameters
    if (known := get_parameter_names(cls)) is not None:
        if "seed" not in parameters:
            raise TypeError(f"{name} must take (observation_space, action_space, seed=...)")
        if unknown := [setting for setting in settings if setting not in known]:
            raise ValueError(describe_unknown_name("setting", unknown[0], known))
    if "device" not in parameters and device in ("auto", "cpu"):
        return settings
    from osaka_agents.backend.devices import resolve_device

    resolved = str(resolve_device(device))
    return settings | {"device": resolved} if "device" in parameters else settings
