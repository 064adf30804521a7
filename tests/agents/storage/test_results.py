import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import osaka_agents
import osaka_env
from osaka_agents.storage.results import format_run_name, save_result
from osaka_agents.storage.state_files import load_state

FORMAT_1 = Path(__file__).with_name("format-1")


def run_into_store(out, **arguments):
    return osaka_agents.run(
        "OSAKA-Sinusoid-v0", "online-adam", steps=20, alpha=0.5, out=out, **arguments
    )


def test_stored_run_round_trips_and_is_readable_by_pandas(tmp_path):
    (result,) = run_into_store(tmp_path, save_predictions=True)
    (loaded,) = osaka_agents.load_results(tmp_path)
    assert loaded.summary() == result.summary()
    assert loaded.to_frame().equals(result.to_frame())
    (directory,) = tmp_path.iterdir()
    assert pd.read_parquet(directory / "steps.parquet")["score"].mean() == pytest.approx(
        json.loads((directory / "summary.json").read_text())["mean_reward"]
    )


def test_stored_run_is_never_replaced_and_label_cannot_escape_the_store(tmp_path):
    (result,) = run_into_store(None)
    directory = tmp_path / format_run_name("Env", "../../x", 0, "key")
    for label in ("first", "second"):
        result.about["agent"] = label
        save_result(result, directory)
    assert list(tmp_path.iterdir()) == [directory]
    assert osaka_agents.load_results(tmp_path)[0].about["agent"] == "first"


def test_runs_with_different_settings_are_summarised_separately():
    results = [*run_into_store(None, seeds=2), *run_into_store(None, env_args={"shots": 2})]
    both, single = osaka_agents.summarise(results)
    scores = [result.summary()["mean_reward"] for result in results]
    assert (both["mean_reward"], single["mean_reward"]) == pytest.approx(
        (np.mean(scores[:2]), scores[2])
    )
    assert both["std_reward"] == pytest.approx(np.std(scores[:2], ddof=1))


def test_format_1_result_loads_and_its_weights_reproduce_it():
    (result,) = osaka_agents.load_results(FORMAT_1)
    stored = json.loads(next(FORMAT_1.glob("*/summary.json")).read_text())
    assert stored.items() <= ({"format": 1} | result.summary()).items()
    predictions = result.columns["predictions"]
    assert predictions.shape == (12, 2, 1)
    assert predictions[0, :, 0] == pytest.approx([-0.342711, -0.275841], abs=1e-6)

    arguments = {key: stored["env_settings"][key] for key in ("alpha", "shots")}
    agent = {"agent": "c-maml", "weights": FORMAT_1 / "weights.safetensors"}
    (repeated,) = osaka_agents.run(
        stored["env"],
        agent | stored["agent_settings"],
        steps=12,
        env_args=arguments,
        save_predictions=True,
    )
    assert repeated.columns["predictions"] == pytest.approx(predictions, abs=1e-4)


def test_format_1_checkpoint_resumes():
    class StoredCheckpoint:
        def load(self):
            work = load_state(FORMAT_1 / "checkpoint.safetensors")["work"]
            work["run"]["length"][0] = 10  # It was saved at step 5, so the restored agent must act.
            return work

        def offer(self, state):
            pass

    env = gym.make("OSAKA-Sinusoid-v0", shots=2)
    resumed, uninterrupted = (
        osaka_env.evaluate(osaka_agents.make("online-adam", env, width=3), env, steps=10, **options)
        for options in ({"checkpoint": StoredCheckpoint()}, {})
    )
    assert resumed.about["resumed_at"] == 5
    assert resumed.columns["score"] == pytest.approx(uninterrupted.columns["score"], rel=1e-4)


def test_newer_format_is_rejected(tmp_path):
    summary = next(shutil.copytree(FORMAT_1, tmp_path / "copy").glob("*/summary.json"))
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"format": 99}))
    with pytest.raises(ValueError, match="format 99, so upgrade"):
        osaka_agents.load_results(tmp_path / "copy")


def test_run_without_steps_is_named_as_summary_only(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "copy", ignore=shutil.ignore_patterns("*.parquet"))
    with pytest.raises(ValueError, match=r"has only summary\.json"):
        osaka_agents.load_results(tmp_path / "copy")
