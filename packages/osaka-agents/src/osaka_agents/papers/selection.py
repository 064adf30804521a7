"""Selection of the stored runs that belong to one row of a published table or a leaderboard."""

from collections.abc import Iterable, Mapping
from typing import Any

from osaka_agents.common.presets import DEFAULT, get_presets
from osaka_agents.experiments.plans import AgentSpec
from osaka_agents.experiments.summaries import Summary, get_length
from osaka_agents.runner.catalogue import get_settings_type
from osaka_agents.runner.identity.run_spec import is_current_built_in
from osaka_agents.runner.metadata import convert_to_json
from osaka_agents.runner.registry import BUILT_IN, load_agent_class

STANDARD_PRETRAINING = ("shipped", "cached", "ran")


def select_runs(
    summaries: Iterable[Summary],
    agent: AgentSpec,
    env_settings: Mapping[str, Any],
    length: Mapping[str, int],
) -> dict[int, Summary]:
    """Return the runs of one agent on one stream, by seed, whichever command made them.

    No data are loaded, and no third-party agent is imported. Of several runs of one seed, the
    newest is used.

    Args:
        summaries: The stored runs.
        agent: A built-in agent's runs must have its current revision and exactly its settings. Of
            any other agent, the newest version with the given settings is selected.
        env_settings: The env's `settings`, without `data`. They include the benchmark's name.
        length: The requested `steps` or `episodes`.
    """
    candidates = [
        run
        for run in sorted(summaries, key=lambda run: run.get("finished", ""))
        if run.get("agent_name") == agent.name
        and _get_stream_settings(run) == env_settings
        and "env" not in run.get("fingerprints", {})  # A user's code changed the env.
        and (get_length(run) == length or (run["diverged"] and "length" not in run))
    ]
    if not candidates:
        return {}
    overrides = {name: value for name, value in agent.settings.items() if name != "preset"}
    if agent.name in BUILT_IN:
        agent_class = load_agent_class(agent.name)
        preset = get_presets(agent_class).resolve(
            agent.settings.get("preset", DEFAULT),
            env_settings,
            has_backbone=overrides.get("backbone") is not None,
        )
        settings_type = get_settings_type(agent_class)
        defaults, expected = (
            convert_to_json(vars(settings_type(**values)) if settings_type else values)
            for values in ({}, preset | overrides)
        )
        # A run that predates a setting had its default value.
        runs = [
            run
            for run in candidates
            if is_current_built_in(run) and defaults | run["agent_settings"] == expected
        ]
    else:
        expected = convert_to_json(overrides)
        runs = [
            run for run in candidates if run["agent_settings"] | expected == run["agent_settings"]
        ]
        runs = [run for run in runs if run.get("variant") == runs[-1].get("variant")]
    return {run["seed"]: run for run in sorted(runs, key=lambda run: run["seed"])}


def get_pretraining_source(run: Summary) -> str:
    """Return one of `STANDARD_PRETRAINING`, `"transferred"`, or the name of a user's file."""
    return (run.get("pretraining") or {}).get("source", "ran")


def _get_stream_settings(run: Summary) -> dict[str, Any]:
    """Return a run's `env_settings` without `data`, or the wrapper that an oracle is given."""
    settings = {key: value for key, value in run["env_settings"].items() if key != "data"}
    if run.get("privilege") == "context" and settings.get("wrappers") == [{"name": "ShowContext"}]:
        del settings["wrappers"]
    return settings
