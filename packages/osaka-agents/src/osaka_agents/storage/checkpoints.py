"""Periodic checkpoints, from which an interrupted run or pre-training resumes."""

import functools
import logging
import os
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from osaka_agents.common.memory import release_freed_memory
from osaka_agents.storage.state_files import load_state, save_state

logger = logging.getLogger(__name__)

INTERVAL_VARIABLE = "OSAKA_CHECKPOINT_SECONDS"
DEFAULT_INTERVAL = 60.0


class Checkpoint:
    """The latest state of a run or a pre-training, in one file.

    The global generators of Python, NumPy and torch are saved and restored along with the state.

    Args:
        path: The file. With `None`, nothing is saved.
        interval: The minimum number of seconds between two saves. The default is
            `OSAKA_CHECKPOINT_SECONDS`, or else 60.
        owner: A hash of the agent and env. A file with another owner is rejected.

    Attributes:
        precondition: A function that is called before each save. If it raises, the save is skipped.
    """

    def __init__(
        self, path: Path | None = None, interval: float | None = None, owner: str = ""
    ) -> None:
        self.path, self._owner = path, owner
        self.precondition: Callable[[], None] = lambda: None
        self._interval = get_checkpoint_interval() if path and interval is None else interval or 0
        self._next_save_time = time.monotonic() + self._interval

    def load(self) -> Any:
        """Read the latest state, and restore the global generators.

        Returns:
            The state, or `None` if the file is missing or damaged.

        Raises:
            ValueError: The file has another owner.
        """
        self.check_owner()
        if (content := vars(self).pop("_content")) is None:
            return None
        _set_generator_states(content["generators"])
        return content["work"]

    def check_owner(self) -> None:
        """Read the file ahead of `load`, so that a wrong one is rejected before any long work.

        Raises:
            ValueError: The file has another owner.
        """
        if self._content is not None and self._content.get("owner") != self._owner:
            raise ValueError(
                f"checkpoint={str(self.path)!r} is from other code, settings or data: "
                "name a new file"
            )

    def offer(self, state: Callable[[], Any]) -> None:
        """Save the state if the interval has passed.

        Args:
            state: A function that returns nested arrays, tensors and JSON values.
        """
        if self.is_due():
            self.save(state)

    def is_due(self) -> bool:
        """Return whether there is a file, and the interval has passed since the last save."""
        return self.path is not None and time.monotonic() >= self._next_save_time

    def save(self, state: Callable[[], Any]) -> None:
        """Save the state now. A failure is logged, and not raised.

        Args:
            state: A function that returns nested arrays, tensors and JSON values.
        """
        assert self.path is not None
        try:
            self.precondition()
            content = {"work": state(), "generators": _get_generator_states(), "owner": self._owner}
            save_state(self.path, content, {})
            del content
            # Copies of a growing state never fit the holes left by earlier ones.
            release_freed_memory()
        except Exception as error:  # `state` is the agent's code, and may raise anything.
            logger.warning("continuing without a new checkpoint in %s: %s", self.path.parent, error)
        self._next_save_time = time.monotonic() + self._interval

    def create_child(
        self, get_parent_state: Callable[[], dict[str, Any]], saved: Any
    ) -> "Checkpoint":
        """Create the checkpoint of one stage of a longer computation.

        Args:
            get_parent_state: Returns the enclosing state, which gets the stage's as `"part"`.
            saved: The value for the new checkpoint's `load` to return.

        Returns:
            A checkpoint that saves through this one.
        """
        return _ChildCheckpoint(self, get_parent_state, saved)

    @functools.cached_property
    def _content(self) -> dict[str, Any] | None:
        try:
            if self.path is None or not self.path.exists():
                return None
            content = load_state(self.path)
        except (OSError, ValueError) as error:
            logger.warning("restarting, because the checkpoint is unreadable: %s", error)
            return None
        return content if isinstance(content, dict) else {}


class _ChildCheckpoint(Checkpoint):
    def __init__(self, parent: Checkpoint, get_parent_state: Callable[[], Any], saved: Any) -> None:
        super().__init__()
        self._parent, self._get_parent_state, self._saved = parent, get_parent_state, saved
        self._generators = None if saved is None else _get_generator_states()

    def load(self) -> Any:
        if self._generators:  # The stage may have seeded them since the parent restored them.
            _set_generator_states(self._generators)
        return self._saved

    def offer(self, state: Callable[[], Any]) -> None:
        self._parent.offer(lambda: self._get_parent_state() | {"part": state()})


NO_CHECKPOINT = Checkpoint()


def get_checkpoint_interval() -> float:
    """Return the seconds between two checkpoints."""
    text = os.environ.get(INTERVAL_VARIABLE, DEFAULT_INTERVAL)
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{INTERVAL_VARIABLE} must be a number of seconds, not {text!r}") from None


def _get_generator_states() -> dict[str, Any]:
    version, words, gaussian = random.getstate()
    states = {"python": (version, np.array(words), gaussian), "numpy": np.random.get_state()}
    if torch := sys.modules.get("torch"):
        gpu_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return states | {"torch": [torch.get_rng_state(), *gpu_states]}
    return states


def _set_generator_states(states: dict[str, Any]) -> None:
    version, words, gaussian = states["python"]
    random.setstate((version, tuple(words.tolist()), gaussian))
    np.random.set_state(states["numpy"])
    if "torch" in states:
        import torch

        cpu_state, *gpu_states = states["torch"]
        torch.set_rng_state(cpu_state)
        torch.cuda.set_rng_state_all(gpu_states[: torch.cuda.device_count()])
