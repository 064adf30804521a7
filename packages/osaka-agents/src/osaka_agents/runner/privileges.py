"""The extra information that a privileged control baseline receives."""

from typing import Any, get_args

import gymnasium as gym

from osaka_env import MakeEnv, ShowContext, pretraining_envs
from osaka_env.core.protocols import Privilege, Privileged, implements

Env = gym.Env[Any, Any]


def get_privilege(agent: object) -> Privilege | None:
    """Return the `privilege` that `agent` declares, if any. An unknown one raises `ValueError`."""
    privilege = agent.privilege if implements(agent, Privileged) else None
    if privilege not in (None, *(names := get_args(Privilege))):
        raise ValueError(f"privilege must be None or one of {names}, got {privilege!r}")
    return privilege


def apply_privilege(agent: object, env: Env) -> Env:
    """Return `env`, wrapped in `ShowContext` if `agent` observes the context on the stream."""
    return _show_context(env) if get_privilege(agent) == "context" else env


def create_pretraining_envs(agent: object, env: Env, seed: int = 0) -> MakeEnv:
    """Return the `make_env` for the pre-training of `agent`, with its privilege applied."""
    privilege = get_privilege(agent)
    shows_context = privilege in ("context", "context in pre-training")
    env = _show_context(env) if shows_context else env
    return pretraining_envs(env, seed, all_families=privilege is not None)


def _show_context(env: Env) -> Env:
    return env if env.has_wrapper_attr("shown") else ShowContext(env)
