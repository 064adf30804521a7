import json
import sys
from pathlib import Path

import numpy as np
import pytest

import osaka_agents
from osaka_agents.experiments.plans import AgentSpec
from osaka_agents.papers.leaderboards import read_plan
from osaka_agents.storage.results import STEPS, load_summaries

pytestmark = pytest.mark.usefixtures("mine")

PLAN = """
seeds = 2
costs = { random = 3, nearest-neighbour = 1 }

[[benchmarks]]
env = "OSAKA-Sinusoid-v0"
alphas = [0.5]
steps = 40
agents = ["mine:Mean,rate=0.5,label=Ours", "random", "nearest-neighbour"]
"""
SINUSOID = {"env_id": "OSAKA-Sinusoid-v0", "alpha": 0.5, "steps": 40, "progress": False}


@pytest.fixture(autouse=True)
def plan(project):
    (path := Path("results/leaderboard.toml")).parent.mkdir()
    path.write_text(PLAN)
    return path


def get_seeds(**arguments):
    (board,) = osaka_agents.leaderboard(progress=False, **arguments)
    return {row["agent"]: row["seeds"] for row in board["rows"]}


def test_missing_rows_run_cheapest_first_and_are_ranked(osaka):
    status, output, _ = osaka("leaderboard --json")
    (board,) = json.loads(output)
    runs = sorted(load_summaries("results/leaderboard"), key=lambda run: run["finished"])
    assert [run["agent"] for run in runs[::2]] == ["nearest-neighbour", "random", "Ours"]
    means = {
        label: np.mean([run["mean_reward"] for run in runs if run["agent"] == label])
        for label in ("nearest-neighbour", "random", "Ours")
    }
    assert (status, [row["agent"] for row in board["rows"]]) == (
        0,
        sorted(means, key=means.get)[::-1],
    )
    assert {row["agent"]: row["total"]["mean"] for row in board["rows"]} == pytest.approx(means)
    row = next(row for row in board["rows"] if row["agent"] == "nearest-neighbour")
    seconds = [min(run["seconds"], run["cpu_seconds"]) for run in runs[:2]]
    assert row["seconds_a_step"] == pytest.approx(np.mean(seconds) / 40)
    assert row["state_bytes"] >= 25 * 5 * 2 * 8  # Its memory: 25 batches of 5 pairs of floats.
    assert f"| Ours | 2 | {means['Ours']:.4g} ± " in osaka("leaderboard --stored --markdown")[1]


def test_summaries_alone_are_reused_and_need_no_agent_code(mine, monkeypatch):
    expected = get_seeds(seeds=1)
    for path in Path("results").glob(f"*/*/{STEPS}"):
        path.unlink()
    assert get_seeds(seeds=2) == {label: [0, 1] for label in expected}
    assert len(list(Path("results").glob(f"*/*/{STEPS}"))) == 3
    mine.unlink()
    monkeypatch.delitem(sys.modules, "mine")
    assert get_seeds(stored=True)["Ours"] == [0, 1]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"agent": "nearest-neighbour,label=Any"}, {"nearest-neighbour": [0]}),
        ({"agent": "mine:Mean,rate=0.5"}, {"Ours": [0]}),
        ({"agent": "nearest-neighbour,memory=3"}, {}),
        ({"agent": "mine:Mean,rate=0.1"}, {}),
        ({"agent": "random", "steps": 39}, {}),
        ({"agent": "random", "alpha": 0.6}, {}),
        ({"agent": "random", "seeds": [100]}, {}),
        ({"agent": "random", "wrappers": ["DelayedFeedback,delay=1"]}, {}),
    ],
    ids=str,
)
def test_run_from_another_store_counts_only_if_it_matches_a_row(change, expected):
    osaka_agents.run(out="results/other", **SINUSOID | change)
    assert get_seeds(stored=True) == expected


def test_failed_row_does_not_stop_the_others(plan, osaka):
    plan.write_text(
        PLAN.replace('"random"', '"absent:Agent"').replace("random =", '"absent:Agent" =')
    )
    status, output, _ = osaka("leaderboard --seeds 1 --json")
    (board,) = json.loads(output)
    assert (status, board["missing"], len(board["rows"])) == (1, ["absent:Agent"], 2)
    assert "absent" in board["errors"]["absent:Agent"]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (PLAN, "--agents randm", "Did you mean 'random'"),
        (PLAN.replace("steps", "step"), "", "Did you mean 'steps'"),
        (PLAN.replace("seeds = 2", ""), "", "lacks the key 'seeds'"),
        ("[", "", "is invalid"),
    ],
    ids=["agent", "key", "missing key", "syntax"],
)
def test_invalid_plan_is_reported(plan, osaka, text, flags, message):
    plan.write_text(text)
    status, _, error = osaka(f"leaderboard {flags}")
    assert status == 2
    assert message in error


def test_repository_plan_names_valid_agents_and_full_lengths():
    boards, _ = read_plan(Path(__file__).parents[3] / "results/leaderboard.toml")
    names = {AgentSpec.parse(spec).name for board in boards for spec in board.costs}
    assert names <= osaka_agents.list()["agents"].keys()
    for board in boards:
        if "steps" in board.length and not board.settings:
            assert board.env.make().unwrapped.horizon == board.length["steps"]


def test_oracle_row_is_found_although_its_env_shows_the_context(plan):
    benchmark = 'env = "OSAKA-Pendulum-v0"\nepisodes = 1\nagents = ["ppo", "ppo,mode=oracle"]'
    plan.write_text(f"seeds = 1\ncosts = {{}}\n[[benchmarks]]\n{benchmark}")
    assert get_seeds() == {"ppo": [0], "ppo,mode=oracle": [0]}
