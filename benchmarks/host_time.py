"""Print the host's time for each seed's step, outside the update functions and the batch draws.

On a GPU those are CUDA graphs and prefetch workers, so this time bounds the speed of many seeds. It
does not depend on the network's width, so a narrow network on the CPU can measure it.
"""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest import mock

import osaka_agents
from osaka_agents.backend import prefetch
from osaka_agents.backend.graphs import GraphCache
from osaka_agents.experiments import seeds

SEED_COUNT = 20
STEP_COUNTS = {"Sinusoid": 1000, "Synbols": 100}


def patch_with_timer(owner: object, name: str, seconds: Counter[str]) -> Any:
    function: Callable[..., Any] = getattr(owner, name)

    def call(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        seconds[name] += time.perf_counter() - start
        return result

    return mock.patch.object(owner, name, call)


def main() -> None:
    print("| Env | Agent | Host, µs | Drawing a batch, µs |\n| --- | --- | --- | --- |")
    for benchmark, step_count in STEP_COUNTS.items():
        for name in ("c-maml", "tide"):
            seconds = Counter[str]()
            with (
                patch_with_timer(seeds, "evaluate_vector", seconds),
                patch_with_timer(GraphCache, "run", seconds),
                patch_with_timer(prefetch, "_fill_records", seconds),
            ):
                osaka_agents.run(
                    f"OSAKA-{benchmark}-v0",
                    f"{name},pretraining=false,width=2",
                    seeds=SEED_COUNT,
                    steps=step_count,
                    device="cpu",
                    together="stacked",
                    progress=False,
                )
            draws, scale = seconds["_fill_records"], 1e6 / (SEED_COUNT * step_count)
            host = seconds["evaluate_vector"] - seconds["run"] - draws
            print(f"| {benchmark} | `{name}` | {host * scale:.0f} | {draws * scale:.0f} |")


if __name__ == "__main__":
    main()
