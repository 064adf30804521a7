"""The metadata that results and weight files record about the agent and the machine."""

import functools
import json
import platform
import sys
from importlib.metadata import version
from typing import Any

from osaka_env.core.protocols import HasDevice, implements

_RECORDED_PACKAGES = ("osaka-env", "osaka-agents", "gymnasium", "numpy", "torch")
_read_version = functools.cache(version)


def describe_machine(agent: object) -> dict[str, Any]:
    """Return the device of `agent`, the hardware, the thread count and the package versions."""
    device, torch = get_device_name(agent), sys.modules.get("torch")
    is_gpu = torch and str(device).startswith("cuda")
    versions = {name: _read_version(name) for name in _RECORDED_PACKAGES}
    return {
        "device": device,
        "hardware": torch.cuda.get_device_name(device) if torch and is_gpu else platform.machine(),
        "threads": torch and torch.get_num_threads(),
        "versions": {"python": platform.python_version(), **versions},
    }


def get_device_name(agent: object) -> str | None:
    """Return the name of the device that `agent` declares, if any."""
    return str(agent.device) if implements(agent, HasDevice) and agent.device is not None else None


def convert_to_json(values: Any) -> Any:
    """Return a copy of `values` in which each object that JSON cannot hold is its `repr`."""
    return json.loads(json.dumps(values, default=repr))
