"""Pre-training an agent, or loading the result from shipped weights or the cache."""

import contextlib
import inspect
import time
from typing import Any

import gymnasium as gym

from osaka_agents.runner import pretraining_cache as cache
from osaka_agents.runner.identity.agents import hash_unsaved_state
from osaka_agents.runner.identity.run_spec import RunSpec, describe_pretraining
from osaka_agents.runner.metadata import convert_to_json, describe_machine
from osaka_agents.runner.privileges import create_pretraining_envs
from osaka_agents.runner.progress import DurationNotice, track_pretraining
from osaka_agents.runner.provenance import get_provenance
from osaka_agents.runner.shipped_weights import find_shipped, load_shipped
from osaka_env.core.protocols import PlansPretraining, SharesPretraining, Stateful, implements
from osaka_env.utils.seeding import preserve_global_generators


def run_pretraining(
    agent: Any,
    env: gym.Env[Any, Any],
    spec: RunSpec | None = None,
    *,
    seed: int,
    reuse: bool,
    progress: bool,
    command: str | None = None,
) -> None:
    """Implement `osaka_agents.pretrain`, for an `env` that has the agent's privilege applied.

    `spec` identifies `agent` and `env`. Without it, that is computed if the cache needs it.
    """
    if reuse and load_shipped(agent, env):
        return
    path, provenance = cache.get_cache_path(agent, env, spec), get_provenance(agent)
    if reuse and cache.load_cached(agent, path):
        return
    # A second pre-training may build on the first, so the cache key would not describe it.
    is_from_scratch = provenance.pretraining is None or implements(agent, SharesPretraining)
    unsaved_hash = hash_unsaved_state(agent)
    with cache.lock_pretraining(path) as checkpoint:
        if reuse and cache.load_cached(agent, path):  # Another process held the lock.
            return
        seed = seed if provenance.seed is None else provenance.seed
        make_env = create_pretraining_envs(agent, env, seed)
        is_resumable = "checkpoint" in inspect.signature(agent.pretrain).parameters
        options = {"checkpoint": checkpoint} if is_from_scratch and is_resumable else {}
        is_resumed = options and checkpoint.path and checkpoint.path.exists()
        advice = " It resumes from a checkpoint, so it will end sooner." if is_resumed else ""
        advice += _describe_alternatives(agent, env, is_cached=bool(path)) if reuse else ""
        total = agent.pretraining_steps if implements(agent, PlansPretraining) else None
        notice, start = DurationNotice(provenance.name, total, advice), time.perf_counter()
        with (
            # A cache hit draws no random numbers, and must give the same run.
            preserve_global_generators() if path else contextlib.nullcontext(),
            track_pretraining(make_env, notice, show=progress) as make_counted_env,
        ):
            agent.pretrain(make_counted_env, **options)
        run = {"command": command, "seconds": time.perf_counter() - start}
        metadata = convert_to_json(describe_pretraining(agent, env) | run) | describe_machine(agent)
        provenance.pretraining = metadata | {"source": "ran"}
        if path and is_from_scratch and hash_unsaved_state(agent) == unsaved_hash:
            cache.save_to_cache(agent, path, metadata)


def _describe_alternatives(agent: Any, env: gym.Env[Any, Any], *, is_cached: bool) -> str:
    """Return sentences on how to avoid the pre-training of `agent`."""
    alternatives = []
    if find_shipped(agent, env):
        alternatives += ["use the default preset with no pre-training setting (shipped weights)"]
    if implements(agent, Stateful):
        alternatives += ["pass weights=FILE from `osaka pretrain`"]
    if "pretraining" in get_provenance(agent).settings:
        alternatives += ["set pretraining=false"]
    text = " The weights are cached for later runs."
    if not is_cached:
        text = " Only an agent from make() that has state_dict() is cached for later runs."
    return text + (f" To avoid it, {', or '.join(alternatives)}." if alternatives else "")
