"""Probes: scoring an agent on held-out examples of the stream's tasks, without training it."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from osaka_env.core.chain import Visit
from osaka_env.core.env import StreamEnv, is_control
from osaka_env.core.protocols import Agent, Stateful, implements
from osaka_env.core.scoring import NonFiniteActionError
from osaka_env.evaluation.recorder import DivergenceError
from osaka_env.utils.seeding import create_rng, draw_seed, preserve_global_generators
from osaka_env.utils.validation import check_integer
from osaka_env.wrappers.rewrapping import copy_wrapper, list_pretraining_wrappers

MAX_TASK_COUNT = 30
QUERY_BATCH_COUNT = 3
_VISIT_EDGES = {"before": "start", "after": "stop"}


def check_probes(env: gym.Env[Any, Any], probe_every: int | None) -> None:
    """Check that `env` supports probes, unless `probe_every` is `None`. `env` is not changed.

    Raises:
        TypeError: `env` has no few-shot tasks.
        ValueError: `probe_every` is below 1, or `env` has stored examples and no `holdout`.
    """
    if probe_every is None:
        return
    check_integer("probe_every", probe_every, minimum=1)
    if is_control(env) or not isinstance(base := env.unwrapped, StreamEnv):
        raise TypeError(f"probe_every requires a few-shot benchmark, got {env.unwrapped}")
    base = copy.copy(base)
    base.stream = base.stream.clone()
    base.reset(seed=0)
    (visit,) = base.list_visits(1)
    base.make_probe_env(visit.context, visit.family)


class Prober:
    """Probes a sample of the stream's tasks periodically, and before and after their first visits.

    Args:
        agent: The agent, whose state is the same after each probe as before.
        env: The evaluated env, after its seeded reset.
        seed: The seed of the run, which also fixes each task's held-out examples.
        step_count: The length of the run.
        interval: The number of steps between periodic probes.
        log: The JSON values to fill, which are empty unless the run has resumed. They are the
            `steps` of the periodic probes, and the `tasks`. Each task has the fields of its first
            `Visit`, its periodic `scores`, and its scores `before` and `after` that visit.
    """

    def __init__(
        self,
        agent: Agent,
        env: gym.Env[Any, Any],
        seed: int,
        step_count: int,
        interval: int,
        log: dict[str, Any],
    ) -> None:
        self._agent, self._seed, self._log = agent, seed, log
        self._step_count, self._interval = step_count, interval
        self._make_probe_env = env.get_wrapper_attr("make_probe_env")
        self._wrappers = list_pretraining_wrappers(env)
        self._gives_support = env.get_wrapper_attr("settings").get("labels") != "fixed"
        visits = select_visits(env.get_wrapper_attr("list_visits")(step_count))
        self._boundary_steps = {step for visit in visits for step in (visit.start, visit.stop)}
        if not log:
            log |= {"steps": [], "tasks": [visit._asdict() | {"scores": []} for visit in visits]}

    def is_due(self, step: int) -> bool:
        """Return whether any task is probed after `step` steps of the stream."""
        return self._is_periodic(step) or step in self._boundary_steps

    def probe(self, step: int) -> None:
        """Score the tasks that are due after `step` steps of the stream."""
        if is_periodic := self._is_periodic(step):
            self._log["steps"].append(step)
        isolate_agent = _take_snapshot(self._agent)
        for task in self._log["tasks"]:
            keys = [key for key, edge in _VISIT_EDGES.items() if task[edge] == step]
            if is_periodic or keys:
                with preserve_global_generators(), isolate_agent() as agent:
                    score = self._score_task(agent, task["context"], task["family"])
                task |= dict.fromkeys(keys, score)
                task["scores"] += [score] if is_periodic else []

    def _is_periodic(self, step: int) -> bool:
        return step % self._interval == 0 or step == self._step_count

    def _score_task(self, agent: Agent, context: int, family: int) -> float | None:
        """Return the mean score on the query batches, or `None` if the agent diverges on them."""
        env = self._make_probe_env(context, family)
        for wrapper in self._wrappers:
            env = copy_wrapper(wrapper, env)
        obs, _ = env.reset(seed=draw_seed(create_rng(self._seed, "probes", context)))
        try:
            if self._gives_support:
                obs, reward, *_ = env.step(agent.act(obs))
                agent.observe(obs, float(reward), False, False)
            else:
                obs = obs | {"x": env.step(env.action_space.sample())[0]["x"]}
            scores = []
            for _ in range(QUERY_BATCH_COUNT):
                next_obs, *_, info = env.step(agent.act(obs))
                obs = obs | {"x": next_obs["x"]}  # The feedback of a query is withheld.
                scores.append(info["score"])
        except (DivergenceError, NonFiniteActionError):
            return None
        return float(np.mean(scores)) if np.isfinite(scores).all() else None


def select_visits(visits: Sequence[Visit]) -> list[Visit]:
    """Return each context's first visit or, of too many, an evenly spaced sample of each family."""
    first_visits = sorted({v.context: v for v in reversed(visits)}.values(), key=lambda v: v.start)
    if len(first_visits) <= MAX_TASK_COUNT:
        return first_visits
    families, selected = {visit.family for visit in first_visits}, []
    for family in families:
        candidates = [visit for visit in first_visits if visit.family == family]
        count = min(len(candidates), max(1, MAX_TASK_COUNT // len(families)))
        selected += [candidates[(2 * i + 1) * len(candidates) // (2 * count)] for i in range(count)]
    return sorted(selected, key=lambda visit: visit.start)


def _take_snapshot(agent: Agent) -> Callable[[], contextlib.AbstractContextManager[Any]]:
    """Return a factory of contexts, each of which yields an agent whose changes are discarded."""
    # The `state_dict` that an agent inherits from `torch.nn.Module` omits its optimizer.
    if not implements(agent, Stateful) or agent.state_dict.__module__.startswith("torch."):
        return lambda: contextlib.nullcontext(_copy_agent(agent))
    state = copy.deepcopy(agent.state_dict())  # It may refer to arrays that the agent modifies.

    @contextlib.contextmanager
    def restore_on_exit() -> Iterator[Agent]:
        try:
            yield agent
        finally:
            agent.load_state_dict(copy.deepcopy(state))

    return restore_on_exit


def _copy_agent(agent: Agent) -> Agent:
    try:
        return copy.deepcopy(agent)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise TypeError(
            f"probe_every requires an agent that copy.deepcopy accepts, or that defines "
            f"state_dict() and load_state_dict(), but {type(agent).__name__} raised: {error}"
        ) from error
