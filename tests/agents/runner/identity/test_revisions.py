import pytest

from osaka_agents.runner.registry import BUILT_IN
from pinned_scores import CASES, get_defaults, read_pins, run_case

# Stable-Baselines3 computes in float32. All other cases use float64.
FLOAT32_TOLERANCE, FLOAT64_TOLERANCE = 1e-4, 1e-6
HINT = "increment the agent's revision in runner/registry.py, and run tests/pinned_scores.py"


@pytest.mark.parametrize("case", CASES)
def test_behaviour_changes_only_with_a_new_revision(case):
    name, pin = CASES[case][0], read_pins().get(case, {})
    assert pin.get("revision") == BUILT_IN[name].revision, "run `python tests/pinned_scores.py`"
    scores, _ = run_case(case, pin["added_defaults"] | pin["settings"])
    tolerance = FLOAT32_TOLERANCE if name in ("ppo", "sac", "sb3") else FLOAT64_TOLERANCE
    assert scores == pytest.approx(pin["scores"], rel=tolerance), HINT
    # A setting that was added after the release is omitted from the identity at its default.
    for setting, default in get_defaults(name).items():
        assert default == pin["added_defaults"].get(setting, default), HINT
