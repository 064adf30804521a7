import importlib
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from cyclopts import App

import osaka_agents
from helpers import write_class_directories
from osaka_agents.cli import COMMANDS
from osaka_agents.cli.flags import add_flags_of

ROOT = Path(__file__).parents[3]


def test_json_is_alone_on_standard_output_and_matches_the_python_function(osaka):
    status, out, err = osaka(
        "run OSAKA-Synbols-v0 --agent own_agents:Constant random --steps 5 --seeds 2 --json"
    )
    constant, random = map(json.loads, out.splitlines())
    assert (status, constant["seeds"], constant["steps"], constant["mean_reward"]) == (
        0,
        [0, 1],
        5,
        0.25,
    )
    assert "debug output" in err
    (expected,) = osaka_agents.summarise(
        osaka_agents.run("OSAKA-Synbols-v0", "random", steps=5, seeds=2)
    )
    assert random["by_family"] == expected["by_family"]


def test_a_run_ends_with_a_table_a_plot_and_stored_results(osaka, project):
    status, out, _ = osaka(
        "run OSAKA-Synbols-v0 --agent own_agents:Constant,label=[red]:x: --steps 6 --out runs "
        "--plot plots/all.png --env-arg family_probs=0,0,1 shots=2 "
        "--wrapper DelayedFeedback,delay=2"
    )
    assert status == 0
    assert re.search(r"\[red\]:x: +25\.0 +- +- +25\.0", out)
    assert (project / "plots/all.png").stat().st_size > 5000
    (result,) = osaka_agents.load_results("runs")
    assert result.columns["reward"].tolist() == [0, 0] + [0.25] * 4
    assert result.about["env_settings"]["wrappers"] == [{"name": "DelayedFeedback", "delay": 2}]


def test_a_diverged_run_has_no_score_and_fails_the_command_without_stopping_other_runs(osaka):
    status, out, _ = osaka(
        "run OSAKA-Sinusoid-v0 --agent online-adam,lr=1e9 random --steps 9 --out runs"
    )
    assert status == 1
    assert "diverged in 1 of 1" in out
    assert [bool(result.diverged) for result in osaka_agents.load_results("runs")] == [True, False]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run OSAKA-Synbols-v0 --alpha 2", "alpha must be a probability"),
        ("run OSAKA-Synbol-v0", "Did you mean: `OSAKA-Synbols`"),
        ("run OSAKA-Sinusoid-v0 --env-arg ways=3", "'ways'"),
        ("run OSAKA-Synbols-v0 --env-arg ways", "expected key=value"),
        ("run OSAKA-Synbols-v0 --agent own_agents:Constant nope", "unknown agent 'nope'"),
        ("run OSAKA-Synbols-v0 --agent random random", "two agents are called 'random'"),
        (
            "run OSAKA-Synbols-v0 --agent own_agents:Constant,label_shift=9",
            "whole labels from 0 to 3",
        ),
        ("run OSAKA-Synbols-v0 --wrapper Delay", "unknown wrapper 'Delay'"),
        ("run OSAKA-Synbols-v0 --seeds 0", "seeds must be from 1"),
        ("run OSAKA-Synbols-v0 --save-predictions", "needs --out"),
        ("run OSAKA-Synbols-v0 --out own_agents.py", "File exists"),
        ("run OSAKA-TieredImageNet-v0", "tieredImageNet is missing"),
        ("run OSAKA-Synbols-v0 --plot scores.txt", "'scores.txt' must end in .png"),
        ("run OSAKA-Synbols-v0 --seeds 2 --seed 7", "exclude each other"),
        ("run OSAKA-Synbols-v0 --steps many", "--steps"),
        ("run OSAKA-Synbols-v0 --stpes 3", "--stpes"),
        ("pretrain OSAKA-Synbols-v0 --agent random", "random has no method pretrain"),
        ("data OSAKA-Omniglot-v0 --env-arg datadir=x", "Did you mean 'data_dir'"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(osaka, line, message):
    status, out, err = osaka(line)
    assert (status, out) == (2, "")
    assert err.splitlines()[-1].startswith("osaka: error: ")
    assert message in err.splitlines()[-1]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_has_help_text(command):
    execute_command = importlib.import_module(
        f"osaka_agents.cli.commands.{command.replace('-', '_')}"
    ).execute_command
    arguments = App(default_command=execute_command).assemble_argument_collection(
        parse_docstring=True
    )
    assert len(arguments) >= 2
    assert [each.name for each in arguments if each.parse and not each.parameter.help] == []


def test_flags_follow_the_signature_of_the_python_function():
    def train(*, epoch_count: int = 3, env_args: dict | None = None, progress: bool = True):
        """Train."""

    @add_flags_of(train)
    def execute_command(name: str, /, **options):
        return name, options

    app = App(default_command=execute_command, result_action="return_value")
    assert app("a") == ("a", {})
    assert app("a --epoch-count 5 --env-arg ways=2 --quiet") == (
        "a",
        {"epoch_count": 5, "env_args": {"ways": 2}, "progress": False},
    )


def test_a_bug_in_the_users_agent_keeps_its_traceback(osaka):
    with pytest.raises(ValueError, match="my own bug"):
        osaka("run OSAKA-Synbols-v0 --agent own_agents:Buggy")


def test_pretrain_saves_weights_with_their_command(osaka):
    command = "pretrain OSAKA-Synbols-v0 --agent own_agents:Pretrains --out w.safetensors"
    assert osaka(command)[0] == 0
    _, out, _ = osaka(
        "run OSAKA-Synbols-v0 --agent own_agents:Pretrains,weights=w.safetensors --steps 1 --json"
    )
    assert json.loads(out)["runs"][0]["pretraining"]["command"] == f"osaka {command}"


def test_list_shows_everything_and_describes_every_setting(osaka):
    listing = json.loads(osaka("list --json")[1])
    assert all(name in osaka("list")[1] for name in ("OSAKA-Omniglot-v0", "c-maml"))
    for agent in listing["agents"]:
        assert all(each["description"] for each in osaka_agents.list(agent)["settings"].values())
    assert "label_shift" in osaka("list own_agents:Constant")[1]


def test_data_status_goes_from_missing_to_verified(osaka, project):
    def get_status(flags=""):
        code, out, _ = osaka(f"data OSAKA-ImageFolder-v0 --env-arg folders=2024 --json {flags}")
        return code, json.loads(out)[0]["status"]

    assert [get_status(), get_status("--prepare")] == [(0, "missing"), (1, "missing")]
    write_class_directories(project / "2024", classes=5, images=5)
    assert [get_status(flag)[1] for flag in ("", "--prepare", "", "--verify")] == [
        "found",
        "prepared",
        "prepared",
        "verified",
    ]
    assert get_status("--sheet sheet.png")[0] == 0
    assert (project / "sheet.png").stat().st_size > 5000
    (project / "2024/class00/0.png").write_bytes(b"")
    assert get_status("--verify") == (1, "damaged")


def test_data_without_arguments_says_where_to_put_what_is_missing(osaka, cache):
    status, out, _ = osaka("data")
    assert status == 0
    assert str(cache / "data/omniglot-py") in out
    assert not list(cache.iterdir())


def test_data_takes_an_id_with_its_module():
    rows = osaka_agents.data("osaka_env:OSAKA-TieredImageNet-v0")
    assert [row["status"] for row in rows] == ["missing"] * 3


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "osaka_agents.cli", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "pretrain" in process.stdout
    assert not re.search(r"\| +(torch|pandas|matplotlib|pydantic)$", process.stderr, re.MULTILINE)


def test_the_numpy_example_beats_chance():
    rewards = runpy.run_path(ROOT / "examples/numpy_loop.py")["rewards"]
    assert sum(rewards) / len(rewards) > 0.3


def test_the_example_agent_pretrains_once_and_repeats(osaka, monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    line = "run OSAKA-Synbols-v0 --agent prototype_agent:PrototypeAgent,tasks=3 --steps 20 --json"
    first, second = (json.loads(osaka(line)[1])["runs"][0] for _ in range(2))
    assert [run["pretraining"]["source"] for run in (first, second)] == ["ran", "cached"]
    assert first["mean_reward"] == second["mean_reward"]
