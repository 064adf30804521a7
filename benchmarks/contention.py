"""Print the time of a `c-maml` step while other processes keep the cores busy."""

import contextlib
import os
import subprocess
import sys
import time

import gymnasium as gym

import osaka_agents

STEP_COUNT = 40

env = gym.make("OSAKA-Synbols-v0")
for process_count in (0, os.cpu_count() or 1, 2 * (os.cpu_count() or 1)):
    agent = osaka_agents.make("c-maml", env, device="cpu")
    with contextlib.ExitStack() as stack:
        for _ in range(process_count):
            process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            stack.enter_context(process)
            stack.callback(process.kill)
        start = time.perf_counter()
        osaka_agents.evaluate(agent, env, steps=STEP_COUNT, progress=False)
        milliseconds = 1e3 * (time.perf_counter() - start) / STEP_COUNT
    print(f"{process_count} busy processes: {milliseconds:.1f} ms a step", flush=True)
