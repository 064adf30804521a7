"""Search spaces for tuning, as Optuna distributions."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from optuna import distributions

from osaka_agents.common.settings import describe_unknown_name
from osaka_agents.experiments.plans import AgentSpec
from osaka_agents.experiments.studies import allow_structured_choices
from osaka_agents.runner.catalogue import get_setting_names
from osaka_agents.runner.metadata import convert_to_json
from osaka_agents.runner.registry import BUILT_IN, load_agent_class
from osaka_env.core.protocols import HasSearchSpace, implements

Space = dict[str, distributions.BaseDistribution]
_RANGE = re.compile(r"\s*(uniform|log|int)\(([^,]+),([^,]+)\)\s*")


def build_search_space(
    agent: AgentSpec, user_space: Mapping[str, Any] | None, resolved: Mapping[str, Any]
) -> Space:
    """Return the user's space, or else the agent's own, without the settings that are fixed.

    Args:
        agent: The agent.
        user_space: The user's space. A name like `hyperparameters.gamma` is a key of a dict.
        resolved: The agent's settings, after its preset is applied.

    Raises:
        ValueError: If the space is malformed or empty, or names a fixed or unknown setting.
    """
    names = get_setting_names(agent.name)
    for name in user_space or ():
        setting, _, key = name.partition(".")
        if names is not None and setting not in names:
            raise ValueError(describe_unknown_name("setting", setting, names))
        if key and not isinstance(resolved.get(setting), Mapping):
            raise ValueError(f"the space has {name}, but the setting {setting} is not a dict")
        if _is_fixed(name, agent):
            raise ValueError(f"{name} is both fixed and in the search space")
    user_space = user_space or _get_declared_space(agent, resolved, names)
    with allow_structured_choices():
        space = {
            k: _parse_distribution(k, v) for k, v in user_space.items() if not _is_fixed(k, agent)
        }
    if not space:
        raise ValueError(f"{agent.label} has nothing to tune: give a space, like lr='log(1e-4,1)'")
    return space


def list_choices(space: Space) -> list[Any]:
    """Return the choices of each distribution, which are empty unless it is categorical."""
    categorical = distributions.CategoricalDistribution
    return [each.choices if isinstance(each, categorical) else () for each in space.values()]


def encode_space(space: Space) -> Space:
    """Return `space` with choices that survive Optuna's JSON storage, as a tuple does not."""
    encoded = dict(space)
    for name, distribution in space.items():
        if isinstance(distribution, distributions.CategoricalDistribution):
            choices = convert_to_json(distribution.choices)
            with allow_structured_choices():
                encoded[name] = distributions.CategoricalDistribution(choices)
    return encoded


def decode_parameters(
    parameters: Mapping[str, Any], space: Space, resolved: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the settings that a trial's `parameters`, drawn from `encode_space(space)`, stand for.

    A dict setting keeps those of its entries in `resolved` that the trial does not set.
    """
    settings: dict[str, Any] = {}
    encoded = encode_space(space)
    for name, parameter in parameters.items():
        value = space[name].to_external_repr(encoded[name].to_internal_repr(parameter))
        setting, _, key = name.partition(".")
        settings[setting] = (
            {**settings.get(setting, resolved[setting]), key: value} if key else value
        )
    return settings


def _is_fixed(name: str, agent: AgentSpec) -> bool:
    setting, _, key = name.partition(".")
    return key in agent.settings.get(setting, ()) if key else name in agent.settings


def _get_declared_space(
    agent: AgentSpec, resolved: Mapping[str, Any], names: Collection[str] | None
) -> Mapping[str, Any]:
    """Return the class's `search_space`, without inherited entries for settings that it lacks."""
    cls = load_agent_class(agent.name)
    declared = cls.search_space if implements(cls, HasSearchSpace) else {}
    if callable(declared):
        declared = declared({**agent.settings, **resolved})
    if agent.name not in BUILT_IN:
        return declared
    return {k: v for k, v in declared.items() if k.partition(".")[0] in (names or ())}


def _parse_distribution(name: str, value: Any) -> distributions.BaseDistribution:
    if isinstance(value, distributions.BaseDistribution):
        return value
    try:
        if isinstance(value, list | tuple):
            return distributions.CategoricalDistribution(value)
        if isinstance(value, str) and (match := _RANGE.fullmatch(value)):
            kind, low, high = match.groups()
            if kind == "int":
                return distributions.IntDistribution(int(low), int(high))
            return distributions.FloatDistribution(float(low), float(high), log=kind == "log")
    except ValueError as error:
        raise ValueError(f"bad space for {name}, {value!r}: {error}") from None
    raise ValueError(
        f"the space of {name} must be a list, uniform(low,high), log(low,high) or int(low,high), "
        f"got {value!r}"
    )
