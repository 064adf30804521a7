"""Regenerate the tables and the figure of docs/tide.md: python benchmarks/tide_results.py.

The runs are those in results/tide, and the step costs are from `benchmarks/tide_costs.py`.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import osaka_agents
from markdown_tables import format_table
from osaka_env import Result

ROOT = Path(__file__).parents[1]
STORE, PAGE, FIGURE = ROOT / "results/tide", ROOT / "docs/tide.md", ROOT / "docs/tide.png"
BLOCK = re.compile(r"(<!-- tide (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PART_COUNT = 5
BENCHMARKS = (
    "Synbols",
    "Omniglot",
    "CIFAR100",
)  # The last has only a short run, for unseen images.
# The project's goal, the OSAKA paper's best method, and the ceiling.
REFERENCES = {
    ("Synbols", 0.98): (93.0, 86.3, 98.5),
    ("Synbols", 0.9): (85.0, 76.3, 92.5),
    ("Omniglot", 0.98): (96.5, 92.8, 98.2),
    ("Omniglot", 0.9): (88.5, 84.5, 91.0),
}

Groups = dict[tuple[str, float, str], list[Result]]


def load_groups() -> Groups:
    """Return the runs by benchmark, alpha and agent."""
    groups: Groups = {}
    for result in osaka_agents.load_results(STORE):
        about = result.about
        key = (about["env"].split("-")[1], about["env_settings"]["alpha"], about["agent"])
        groups.setdefault(key, []).append(result)
    order = sorted(
        groups, key=lambda key: (BENCHMARKS.index(key[0]), -key[1], key[2][0] != "t", key[2])
    )
    return {key: groups[key] for key in order}


def compute_accuracy_by_part(result: Result) -> np.ndarray:
    """Return the `(parts, families)` accuracy, without the first step of each context.

    That step is at chance, so it would add the noise of each part's number of switches.
    """
    steps = pd.DataFrame({name: result.columns[name] for name in ("score", "family", "switched")})
    steps["part"] = steps.index * PART_COUNT // len(steps)
    scored = steps[~steps["switched"]].iloc[1:]
    return scored.pivot_table("score", index="part", columns="family").to_numpy()


def format_mean(results: list[Result], select: Callable[[dict], Iterable[float]]) -> str:
    """Format the mean over seeds of the fractions that `select` takes from a summary."""
    means = np.mean([list(select(result.summary())) for result in results], axis=0)
    return ", ".join(f"{100 * mean:.1f}" for mean in means)


def tabulate_scores(groups: Groups) -> str:
    costs = pd.read_csv(STORE / "costs.csv", index_col=["benchmark", "agent"])
    rows = []
    for (benchmark, alpha, agent), results in groups.items():
        weighted = [100 * result.summary()["weighted_reward"] for result in results]
        deviation = f" ± {np.std(weighted, ddof=1):.1f}" if len(results) > 1 else ""
        cost = costs.loc[benchmark, agent]
        rows.append(
            [
                f"{benchmark}, {alpha}",
                f"`{agent}`",
                len(results),
                f"{np.mean(weighted):.1f}{deviation}",
                format_mean(results, lambda summary: [summary["mean_reward"]]),
                format_mean(results, lambda summary: summary["by_family"].values()),
                f"{cost['parameters']:,.0f}",
                f"{cost['state_bytes'] / 2**20:.0f}",
                f"{cost['milliseconds']:.0f}",
            ]
        )
    header = ["Stream, alpha", "Agent", "Seeds", "Weighted", "Total", "By family"]
    return format_table([*header, "Parameters", "State, MiB", "Step, ms"], rows)


def tabulate_goals(groups: Groups) -> str:
    rows = []
    for (benchmark, alpha, agent), results in groups.items():
        if agent == "tide":
            mean = 100 * np.mean([result.summary()["weighted_reward"] for result in results])
            goal, *others = REFERENCES[benchmark, alpha]
            rows.append(
                [f"{benchmark}, {alpha}", f"{mean:.1f}", goal, f"{mean - goal:+.1f}", *others]
            )
    header = ["Stream, alpha", "`tide`, weighted", "Goal", "Difference", "Paper's best", "Ceiling"]
    return format_table(header, rows)


def tabulate_costs() -> str:
    costs = pd.read_csv(STORE / "costs.csv").query("benchmark == 'Synbols'")
    rows = [[f"`{row.agent}`", row.steps, f"{row.milliseconds:.0f}"] for row in costs.itertuples()]
    return format_table(["Agent on Synbols", "Steps timed", "Step, ms"], rows)


def tabulate_parts(groups: Groups) -> str:
    rows = []
    for (benchmark, alpha, agent), results in groups.items():
        if agent.startswith("tide"):
            accuracy = 100 * np.mean([compute_accuracy_by_part(run) for run in results], axis=0)
            parts = [", ".join(f"{value:.1f}" for value in accuracy[part]) for part in (0, -1)]
            boundaries = format_mean(
                results, lambda summary: [summary["boundary_precision"], summary["boundary_recall"]]
            )
            rows.append([f"{benchmark}, {alpha}", f"`{agent}`", *parts, boundaries])
    header = ["Stream, alpha", "Agent", "First fifth", "Last fifth", "Boundary precision, recall"]
    return format_table(header, rows)


def tabulate_unseen(groups: Groups) -> str:
    def compute_accuracy(result: Result) -> float:
        return 100 * result.columns["score"][1:][~result.columns["switched"][1:]].mean()

    rows = [
        [
            f"{benchmark}, {alpha}",
            f"`{agent}`",
            f"{np.mean([compute_accuracy(result) for result in results]):.1f}",
            format_mean(results, lambda summary: [summary["unseen_accuracy"]]),
            format_mean(results, lambda summary: summary["unseen_by_family"].values()),
        ]
        for (benchmark, alpha, agent), results in groups.items()
        if benchmark != "Synbols"
    ]
    header = ["Stream, alpha", "Agent", "All images", "Unseen images", "Unseen, by family"]
    return format_table(header, rows)


def regenerate_tables(text: str, groups: Groups) -> str:
    """Return the page `text` with each `<!-- tide NAME -->` block regenerated."""
    full_runs = {key: results for key, results in groups.items() if key[:2] in REFERENCES}
    tables = {
        "goals": tabulate_goals(full_runs),
        "costs": tabulate_costs(),
        "scores": tabulate_scores(full_runs),
        "parts": tabulate_parts(full_runs),
        "unseen": tabulate_unseen(groups),
    }
    return BLOCK.sub(lambda block: block[1] + tables[block[2]] + block[3], text)


def plot_parts(groups: Groups) -> Figure:
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    for row, benchmark in zip(figure.subplots(2, 3), ("Synbols", "Omniglot"), strict=True):
        for (name, alpha, agent), results in groups.items():
            if (name, alpha) != (benchmark, 0.98):
                continue
            accuracy = 100 * np.mean([compute_accuracy_by_part(run) for run in results], axis=0)
            for axes, family, values in zip(row, results[0].family_names, accuracy.T, strict=True):
                axes.plot(np.arange(1, PART_COUNT + 1), values, "o-", label=agent)
                axes.set(title=f"{benchmark}: {family}", xticks=range(1, PART_COUNT + 1))
        row[0].set_ylabel("Accuracy (%)")
    figure.supxlabel("Fifth of the stream, at alpha 0.98", fontsize="medium")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels))
    return figure


if __name__ == "__main__":
    stored = load_groups()
    PAGE.write_text(regenerate_tables(PAGE.read_text("utf-8"), stored), "utf-8")
    plot_parts(stored).savefig(FIGURE, dpi=90)
