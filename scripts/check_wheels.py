"""Build both wheels, install them in clean environments outside the checkout, and use them.

Each is installed from its wheel, and from the last commit through a git URL.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("osaka-env", "osaka-agents")
WITHOUT_TORCH = "import importlib.util; assert importlib.util.find_spec('torch') is None"
TORCH_VERSION = "import torch; print(torch.__version__)"


def call(*line: object) -> str:
    return subprocess.run(
        list(map(str, line)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def first_example(readme: Path) -> str:
    return re.findall(r"```python\n(.*?)```", readme.read_text("utf-8"), re.DOTALL)[0]


def build(package: str) -> Path:
    """Return the wheel, once it is clear that it has the licence and every file of the source."""
    folder = ROOT / "packages" / package
    call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", package, folder)
    (wheel,) = Path(package).resolve().iterdir()
    names = zipfile.ZipFile(wheel).namelist()
    missing = set(call("git", "-C", folder / "src", "ls-files").splitlines()) - set(names)
    if missing or not any(name.endswith("/LICENSE") for name in names):
        sys.exit(f"{wheel.name} lacks {missing or 'its licence'}")
    print(f"{wheel.name}: {len(names)} files, {wheel.stat().st_size / 2**20:.1f} MiB")
    return wheel


def check(kind: str, env: object, agents: object, torch: str) -> None:
    call(sys.executable, "-m", "venv", kind)
    python = Path(kind, "bin", "python")
    install = (python, "-m", "pip", "install", "--quiet", "--no-compile")
    call(*install, env)
    call(python, "-c", WITHOUT_TORCH)
    call(python, "-c", first_example(ROOT / "packages/osaka-env/README.md"))
    call(*install, torch)
    before = call(python, "-c", TORCH_VERSION).strip()
    call(*install, env, agents)
    if (after := call(python, "-c", TORCH_VERSION).strip()) != before:
        sys.exit(f"installing from {kind} changed torch from {before} to {after}")
    score = call(python, "-c", first_example(ROOT / "README.md")).strip()
    osaka = python.with_name("osaka")
    call(
        osaka,
        "compare",
        "OSAKA-Synbols-v0",
        "--agents",
        "tide",
        "c-maml",
        "--steps=9",
        "--seeds=1",
        f"--out={kind}-runs",
    )
    call(osaka, "report", f"{kind}-runs")
    print(f"From {kind}: torch stays {after}, and the README's example prints {score}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default="torch==2.13.0", help="what the user has installed")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["OSAKA_CACHE_DIR"] = str(Path(scratch, "cache"))
        check("wheels", *map(build, PACKAGES), flags.torch)
        urls = (f"git+{ROOT.as_uri()}#subdirectory=packages/{name}" for name in PACKAGES)
        check("git", *urls, flags.torch)


if __name__ == "__main__":
    main()
