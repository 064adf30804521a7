"""Regenerate the tables of docs/control-results.md: python benchmarks/control_results.py.

The runs are those of the leaderboard.
"""

import re
from pathlib import Path
from typing import Any

from markdown_tables import format_table
from osaka_agents.papers.leaderboards import leaderboard

ROOT = Path(__file__).parents[1]
PLAN, PAGE = ROOT / "results/leaderboard.toml", ROOT / "docs/control-results.md"
BLOCK = re.compile(r"(<!-- control ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
ENVS = ("Pendulum-v0", "CartPole-v1", "Hopper-v0", "Walker2d-v0", "HalfCheetah-v0")
FROZEN, ORACLE = "ppo", "ppo,mode=oracle"

Rows = dict[str, dict[str, Any]]


def load_rows() -> dict[str, Rows]:
    """Return the leaderboard's rows by env and agent."""
    boards = leaderboard(PLAN, envs=[f"OSAKA-{name}" for name in ENVS], stored=True)
    return {
        board["env"].removeprefix("OSAKA-"): {row["agent"]: row for row in board["rows"]}
        for board in boards
    }


def format_return(estimate: dict[str, Any], *, has_interval: bool = False) -> str:
    interval = estimate["interval"] if has_interval else None
    return f"{estimate['mean']:,.0f}" + ("" if interval is None else f" ± {interval:,.0f}")


def format_share(rows: Rows, agent: str) -> str:
    """Format the agent's share of the gap from the frozen policy to the oracle."""
    low, high, value = (rows[name]["weighted_reward"]["mean"] for name in (FROZEN, ORACLE, agent))
    return f"{(value - low) / (high - low):.0%}"


def tabulate_shares(boards: dict[str, Rows]) -> str:
    agents, lines = ("ppo,mode=online", "ppo,mode=blind", "rma", "context-ppo"), []
    for name in ENVS:
        rows = boards[name]
        totals = [format_return(rows[agent]["weighted_reward"]) for agent in (FROZEN, ORACLE)]
        frozen, adaptive = (
            rows[agent]["by_family"]["pretraining"]["mean"] for agent in (FROZEN, "context-ppo")
        )
        shares = [format_share(rows, agent) for agent in agents]
        change = f"{(adaptive - frozen) / abs(frozen):+.1%}"
        lines.append([name, len(rows["context-ppo"]["seeds"]), *totals, *shares, change])
    header = ["Env", "Seeds", "Frozen", "Oracle", "Online", "Blind", "`rma`", "`context-ppo`"]
    return format_table([*header, "Its known family"], lines)


def tabulate_env(rows: Rows) -> str:
    lines = [
        [
            f"`{agent}`",
            len(row["seeds"]),
            format_return(row["weighted_reward"], has_interval=True),
            *map(format_return, row["by_family"].values()),
            "; ".join(map(format_return, row["recovery"][:3])),
        ]
        for agent, row in sorted(rows.items(), key=lambda item: -item[1]["weighted_reward"]["mean"])
    ]
    header = ["Agent", "Seeds", "Weighted return", "Known", "Lower", "Higher", "Recovery"]
    return format_table(header, lines)


def regenerate_tables(text: str) -> str:
    """Return the page `text` with each `<!-- control NAME -->` block regenerated."""
    boards = load_rows()
    tables = {name: tabulate_env(rows) for name, rows in boards.items()}
    tables["shares"] = tabulate_shares(boards)
    return BLOCK.sub(lambda block: block[1] + tables[block[2]] + block[3], text)


if __name__ == "__main__":
    PAGE.write_text(regenerate_tables(PAGE.read_text("utf-8")), "utf-8")
