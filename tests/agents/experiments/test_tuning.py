import json
import logging
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import optuna
import pytest

import osaka_agents
from helpers import write_table
from osaka_agents.experiments.plans import AgentSpec
from osaka_agents.experiments.search_spaces import build_search_space
from osaka_agents.runner.registry import BUILT_IN, load_agent_class

pytestmark = pytest.mark.usefixtures("mine")

SINE = "OSAKA-Sinusoid-v0"


def tune(agent="mine:Mean", **arguments):
    defaults = {"steps": 40, "trials": 9, "seeds": 2, "out": "study", "progress": False}
    return osaka_agents.tune(SINE, agent, **defaults | arguments)


def test_tuning_prunes_improves_and_writes_a_reproducible_preset():
    summary = tune()
    assert summary["score"] > summary["untuned_score"] + 0.5
    assert summary["trials"]["pruned"] > 0
    runs = osaka_agents.load_results("study/runs")
    assert len(runs) == 18 - summary["trials"]["pruned"]
    seeds = sorted({run.about["seed"] for run in runs})
    assert seeds == [1_000_000, 1_000_001]
    again = osaka_agents.run(SINE, f"mine:Mean,preset={summary['preset']}", seeds=seeds, steps=40)
    assert osaka_agents.summarise(again)[0]["mean_reward"] == pytest.approx(summary["score"])


def test_resumed_study_equals_uninterrupted_study():
    with pytest.raises(KeyboardInterrupt):
        tune("mine:Interrupted", steps=3, trials=6)
    resumed = tune("mine:Interrupted", steps=3, trials=6)
    uninterrupted = tune("mine:Interrupted", steps=3, trials=6, out="whole")
    assert resumed | {"preset": None} == uninterrupted | {"preset": None}
    with pytest.raises(ValueError, match="differs in its agent and env"):
        tune("mine:Interrupted", steps=4)


def test_command_takes_a_space_and_continues_after_failed_trials(osaka):
    space = "--space lr=[-1,0.01,1e9] width=int(2,9)"
    line = f"tune {SINE} --agent online-adam {space} --trials 7 --seeds 1 --steps 20 --json"
    status, out, _ = osaka(line)
    trials = json.loads(out)["trials"]
    assert (status, trials["complete"] + trials["fail"]) == (0, 7)
    assert 0 < trials["fail"] < 6


@pytest.mark.parametrize("name", sorted(BUILT_IN.keys() - {"random", "persistence"}))
def test_built_in_agents_accept_their_search_spaces(name):
    for setting, values in build_search_space(
        AgentSpec.parse(name), None, {"mode": "online"}
    ).items():
        for value in getattr(values, "choices", None) or (values.low, values.high):
            settings = load_agent_class(name).settings_type.from_mapping({setting: value})
            assert getattr(settings, setting) == value


@pytest.mark.parametrize(
    ("agent", "space", "message"),
    [
        ("random", None, "nothing to tune"),
        ("mine:Mean", {"rte": [1]}, "Did you mean 'rate'"),
        ("mine:Mean", {"rate": "log(0,1)"}, "bad space for rate"),
        ("mine:Mean", {"rate": 3}, "must be a list"),
        ("mine:Mean,rate=1", {"rate": [1]}, "both fixed and"),
    ],
)
def test_invalid_space_is_named_in_the_error(agent, space, message):
    with pytest.raises(ValueError, match=message):
        tune(agent, space=space)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"settings": {"backbone": "os:abort"}}, "made with backbone=, so give"),
        ({"needs": ["weights"]}, "made with weights="),
        ({"agent": "maml"}, "a preset of maml"),
        ({"format": 2}, "format 2: upgrade"),
        ({"settings": 3}, "not a preset"),
    ],
)
def test_preset_file_cannot_name_code_or_another_agent(change, message):
    sample = Path(__file__).parents[1] / "storage/format-1/preset.json"
    assert osaka_agents.make("online-adam", gym.make(SINE), preset=sample).settings.lr == 0.003
    Path("p.json").write_text(json.dumps(json.loads(sample.read_text()) | change), "utf-8-sig")
    with pytest.raises(ValueError, match=message):
        osaka_agents.make("online-adam", gym.make(SINE), preset="p.json")


def test_workbench_example_tunes_and_writes_a_report():
    example = Path(__file__).parents[3] / "examples/workbench.py"
    lines = subprocess.check_output([sys.executable, example, "200", "8"], text=True).splitlines()
    errors = dict(line.split(": mean squared error ") for line in lines[:-1])
    assert float(errors["Tuned"]) < float(errors["Untuned"])
    assert "Tuned" in Path(lines[-1].removeprefix("See ")).read_text("utf-8")


TABLE = "OSAKA-Table-v0"
LOAD = {"path": "load.csv", "target": "Load"}


def tune_table(**arguments):
    defaults = {"env_args": LOAD, "trials": 4, "out": "study", "progress": False}
    return osaka_agents.tune(TABLE, "c-aci", **defaults | arguments)


def test_tuning_on_a_table_ignores_the_rows_after_the_prefix():
    frame = write_table("load.csv")
    summary = tune_table()
    assert summary["prefix_steps"] == 29
    assert (
        sum(len(run.columns["score"]) == 29 for run in osaka_agents.load_results("study/runs")) == 4
    )
    frame.loc[32:, "Load"] *= 2  # The first 3 rows are lags.
    frame.to_csv("load.csv", index=False)
    edited = tune_table(out="edited")
    assert (edited["settings"], edited["score"]) == (summary["settings"], summary["score"])
    assert edited["holdout_score"] != summary["holdout_score"]
    with pytest.raises(ValueError, match="below the table's 57 steps"):
        tune_table(steps=57)


def test_rows_that_a_preset_was_tuned_on_are_never_scored():
    write_table("load.csv")
    summary = tune_table()
    agents = [f"c-aci,preset={summary['preset']}", "c-aci"]

    def count_unscored(**env_args):
        results = osaka_agents.run(TABLE, agents, env_args=LOAD | env_args)
        return [int(result.columns["scored"].argmax()) for result in results]

    scores = [
        run.summary()["mean_reward"] for run in osaka_agents.run(TABLE, agents, env_args=LOAD)
    ]
    assert scores == [summary["holdout_score"], summary["untuned_holdout_score"]]
    assert (count_unscored(), count_unscored(lags=1)) == ([29, 29], [31, 31])
    with pytest.raises(ValueError, match="make the env with warm_up=29"):
        osaka_agents.make("c-aci", gym.make(TABLE, **LOAD), preset=summary["preset"])
    write_table("load.csv", seed=1)
    assert count_unscored() == [1, 1]


@pytest.mark.parametrize(
    ("name", "hyperparameters"),
    [("ppo", {"n_steps": 16, "batch_size": 8}), ("sac", {"learning_starts": 8, "batch_size": 4})],
)
def test_default_spaces_of_control_agents_change_the_score(name, hyperparameters):
    agent = {"agent": name, "pretrain_steps": 32, "envs": 1, "hyperparameters": hyperparameters}
    arguments = {"env_args": {"time_limit": 8}, "episodes": 1, "progress": False}
    summary = osaka_agents.tune("OSAKA-Pendulum-v0", agent, trials=3, seeds=1, **arguments)
    runs = [run.summary() for run in osaka_agents.load_results("runs/tune/runs")]
    assert len({run["mean_return"] for run in runs}) == 3
    for run in runs:
        assert hyperparameters.items() <= run["agent_settings"]["hyperparameters"].items()
    tuned = {"agent": name, "preset": summary["preset"]}
    (again,) = osaka_agents.run("OSAKA-Pendulum-v0", tuned, seeds=[1_000_000], **arguments)
    assert again.summary()["mean_return"] == summary["score"]


class StructuredSettingsAgent:
    def __init__(self, observation_space, action_space, seed=0, shape=(9, 9), kind=int):
        assert (type(shape), type(kind)) == (tuple, type)
        self.action = action_space.sample() * 0 + sum(shape)

    def act(self, obs):
        return self.action

    def observe(self, *outcome):
        pass


@pytest.mark.filterwarnings("error:Choices")
def test_tuples_and_classes_are_choices_in_a_continued_study():
    space = {"shape": [(0, 0), (20,)], "kind": [int, float]}
    tune(StructuredSettingsAgent, space=space, trials=3, seeds=1)
    summary = tune(StructuredSettingsAgent, space=space, trials=12, seeds=1)
    assert (summary["settings"]["shape"], summary["trials"]["complete"]) == ((0, 0), 12)


@pytest.mark.parametrize("name", ["first%20try", "better?", "a#b c"])
def test_the_study_is_in_its_directory_and_the_log_level_is_restored(name):
    optuna.logging.set_verbosity(logging.INFO)
    tune(out=name, trials=1, seeds=1, steps=3)
    assert optuna.logging.get_verbosity() == logging.INFO
    Path(name, "study.db").rename("study.db")
    assert len(optuna.load_study(study_name="osaka", storage="sqlite:///study.db").trials) == 1
