"""Leaderboards: the stored runs of a plan's agents, ranked on each of its benchmarks."""

import contextlib
import functools
import logging
import math
import statistics
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymnasium.error import Error as GymnasiumError

from osaka_agents.common.settings import describe_unknown_name
from osaka_agents.experiments.execution import execute_plans
from osaka_agents.experiments.plans import AgentSpec, EnvSpec, ensure_list, list_seeds, plan_runs
from osaka_agents.experiments.seeds import SeedBatching
from osaka_agents.experiments.statistics import estimate_mean
from osaka_agents.experiments.summaries import (
    Summary,
    aggregate_metrics,
    compute_seconds_per_step,
    get_pretraining_key,
)
from osaka_agents.experiments.workers import start_workers
from osaka_agents.papers.selection import STANDARD_PRETRAINING, get_pretraining_source, select_runs
from osaka_agents.storage.results import load_summaries
from osaka_env import DataError
from osaka_env.evaluation.metrics import get_total, weight_families

logger = logging.getLogger(__name__)

DEFAULT_PLAN = "results/leaderboard.toml"
STORE_NAME = "leaderboard"
_BENCHMARK_KEYS = ("env", "agents", "alphas", "steps", "episodes", "cost", "settings")


@dataclass(frozen=True)
class Board:
    """One benchmark of a plan, at one alpha.

    Attributes:
        env: The env's id and arguments.
        length: Its `steps` or `episodes`.
        settings: Its `settings` without `data`, or `None` to read them from the env.
        costs: The estimated relative cost of one run, by the agent's specification.
    """

    env: EnvSpec
    length: dict[str, int]
    settings: dict[str, Any] | None
    costs: dict[str, float]

    def select_runs(self, summaries: Sequence[Summary], spec: str) -> dict[int, Summary]:
        """Return the runs of the agent `spec`, by seed. Those with a user's weights are omitted."""
        sources = (*STANDARD_PRETRAINING, "transferred")
        candidates = [
            run
            for run in summaries
            if run["env"] == self.env.id and get_pretraining_source(run) in sources
        ]
        if not candidates:
            return {}
        settings = self.settings or self.env_settings
        return select_runs(candidates, AgentSpec.parse(spec), settings, self.length)

    @functools.cached_property
    def env_settings(self) -> dict[str, Any]:
        """The env's `settings` without `data`. Reading them builds the env, and may load data."""
        with contextlib.closing(self.env.make()) as env:
            return {k: v for k, v in env.get_wrapper_attr("settings").items() if k != "data"}


def leaderboard(
    plan: str | Path = DEFAULT_PLAN,
    *,
    envs: Sequence[str] = (),
    agents: Sequence[str] = (),
    seeds: int | Iterable[int] | None = None,
    stored: bool = False,
    device: str = "auto",
    together: SeedBatching = "auto",
    progress: bool = True,
) -> list[dict[str, Any]]:
    """Run the missing rows of a leaderboard, cheapest first, and rank the agents.

    Runs are read from every directory next to the plan, and new ones are stored in `leaderboard`
    there. An interrupted call resumes, and a row that fails does not stop the others.

    Args:
        plan: A TOML file with the benchmarks and their agents.
        envs: The env ids to include; by default all of the plan's.
        agents: The agents to include, as the plan specifies them; by default all.
        seeds: A number N for seeds 0 to N-1, or a list of seeds; by default the plan's.
        stored: Whether to read the stored runs only, and run nothing.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        together: How seeds share the device, as in `run`.
        progress: Whether to show progress on standard error.

    Returns:
        For each benchmark and alpha, JSON values: the `rows` in descending order of their `total`,
        the agents that are `missing`, and the `errors` of this call by agent.

    Raises:
        ValueError: The plan is invalid, or does not have one of `envs` or `agents`.
    """
    boards, plan_seeds = read_plan(plan := Path(plan), ensure_list(envs), ensure_list(agents))
    seeds = list_seeds(plan_seeds if seeds is None else seeds)
    errors: list[dict[str, str]] = [{} for _ in boards]
    summaries = [] if stored else _load_stores(plan.parent)
    queue = [
        (cost, i, spec) for i, board in enumerate(boards) for spec, cost in board.costs.items()
    ]
    for _, index, spec in [] if stored else sorted(queue, key=lambda job: job[0]):
        board = boards[index]
        if missing := sorted(set(seeds) - board.select_runs(summaries, spec).keys()):
            options: dict[str, Any] = {"together": together, "out": plan.parent / STORE_NAME}
            if error := _run_row(board, spec, missing, device, progress, options):
                logger.error("%s on %s failed: %s", spec, board.env.id, error)
                errors[index][spec] = error
    summaries = [run for run in _load_stores(plan.parent) if run["seed"] in seeds]
    return [_rank_agents(b, summaries) | {"errors": e} for b, e in zip(boards, errors, strict=True)]


def read_plan(
    path: Path, envs: Sequence[str] = (), agents: Sequence[str] = ()
) -> tuple[list[Board], int]:
    """Return the boards of a plan, limited to any given `envs` and `agents`, and its seed count."""
    try:
        plan = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        boards = [
            board for entry in plan["benchmarks"] for board in _read_benchmark(entry, plan["costs"])
        ]
        seed_count = plan["seeds"]
    except KeyError as error:
        raise ValueError(f"the plan {path} lacks the key {error}") from None
    except ValueError as error:
        raise ValueError(f"the plan {path} is invalid: {error}") from None
    known = {"env": [b.env.id for b in boards], "agent": [s for b in boards for s in b.costs]}
    for kind, names in {"env": envs, "agent": agents}.items():
        for name in set(names).difference(known[kind]):
            raise ValueError(describe_unknown_name(kind, name, dict.fromkeys(known[kind])))
    for board in boards if agents else ():
        for spec in board.costs.keys() - set(agents):
            del board.costs[spec]
    return [b for b in boards if b.costs and (not envs or b.env.id in envs)], seed_count


def _read_benchmark(entry: Mapping[str, Any], costs: Mapping[str, float]) -> Iterable[Board]:
    for key in entry.keys() - _BENCHMARK_KEYS:
        raise ValueError(describe_unknown_name("key", key, _BENCHMARK_KEYS))
    unit = "episodes" if "episodes" in entry else "steps"
    # An agent without an estimate runs after all others.
    agent_costs = {
        spec: entry.get("cost", 1) * costs.get(str(AgentSpec.parse(spec).name), math.inf)
        for spec in entry["agents"]
    }
    for alpha in entry.get("alphas", [None]):
        env = EnvSpec(entry["env"]).add_arguments(alpha=alpha, episodes=entry.get("episodes"))
        settings = entry.get("settings") and {
            "benchmark": entry["env"].removeprefix("OSAKA-"),
            **{"phase": "continual", "alpha": alpha, "n_contexts": None},
            **entry["settings"],
        }
        yield Board(env, {unit: entry[unit]}, settings, dict(agent_costs))


def _load_stores(directory: Path) -> list[Summary]:
    return [run for store in sorted(directory.glob("[!.]*/")) for run in load_summaries(store)]


def _run_row(
    board: Board, spec: str, seeds: list[int], device: str, progress: bool, options: Any
) -> str | None:
    """Run one agent on `seeds`, and return the first error if there is any."""
    try:
        if board.settings and (actual := board.env_settings) != board.settings:
            return f"the plan has settings={board.settings}, but the env has {actual}"
        plans = plan_runs([board.env], [AgentSpec.parse(spec)], steps=board.length.get("steps"))
    except (DataError, ImportError, OSError, TypeError, ValueError, GymnasiumError) as error:
        return f"{type(error).__name__}: {error}"
    with start_workers(device, None, None, (), progress=progress) as workers:
        failures = execute_plans(plans, seeds, workers, progress=progress, **options).failures
    return failures[0].error if failures else None


def _rank_agents(board: Board, summaries: Sequence[Summary]) -> dict[str, Any]:
    runs = {spec: list(board.select_runs(summaries, spec).values()) for spec in board.costs}
    rows = [_summarise_row(spec, runs[spec]) for spec in runs if runs[spec]]
    rows.sort(key=lambda row: -row["total"]["mean"] if row["total"] else math.inf)
    return {
        "env": board.env.id,
        "alpha": board.env.arguments.get("alpha"),
        "length": board.length,
        "metric": next((run["metric"] for row in runs.values() for run in row), None),
        "rows": rows,
        "missing": [AgentSpec.parse(spec).label for spec in runs if not runs[spec]],
    }


def _summarise_row(spec: str, runs: list[Summary]) -> dict[str, Any]:
    if len(probs := runs[0]["env_settings"].get("family_probs", ())) > 1:
        # Older summaries lack this metric, and their steps may not be stored.
        runs = [run | {"weighted_reward": weight_families(run["by_family"], probs)} for run in runs]
    estimates = aggregate_metrics(runs, estimate_mean)
    pretrainings = list(filter(None, map(get_pretraining_key, runs)))
    sizes = [run["state_bytes"] for run in runs if "state_bytes" in run]
    return {
        "agent": AgentSpec.parse(spec).label,
        "seeds": [run["seed"] for run in runs],
        "diverged": [run["seed"] for run in runs if run["diverged"]],
        "total": get_total(estimates),
        **estimates,
        "seconds_a_step": statistics.median(map(_compute_unloaded_step_time, runs)),
        "state_bytes": max(sizes, default=None),
        "hardware": sorted(set(map(_describe_hardware, runs))),
        "privilege": runs[0].get("privilege"),
        "shared_pretraining": len(set(pretrainings)) < len(pretrainings),
        "transferred_pretraining": "transferred" in map(get_pretraining_source, runs),
    }


def _compute_unloaded_step_time(run: Summary) -> float:
    """Return the seconds per step. On a CPU, time spent waiting for a free core is omitted."""
    cpu_seconds = math.inf if _is_on_gpu(run) else run.get("cpu_seconds", math.inf)
    return compute_seconds_per_step(run | {"seconds": min(run["seconds"], cpu_seconds)})


def _is_on_gpu(run: Summary) -> bool:
    return str(run.get("device")).startswith("cuda")


def _describe_hardware(run: Summary) -> str:
    if _is_on_gpu(run):
        return run.get("hardware", "GPU")
    return f"CPU, {run['threads']} threads" if (run.get("threads") or 1) > 1 else "CPU"
