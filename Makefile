PINNED := $(shell cat .python-version)
# The last search leaves this directory, where pyenv would insist on the pinned version.
LOCATE := -c 'import sys; print(sys.executable)' 2>/dev/null
PYTHON ?= $(shell python$(PINNED) $(LOCATE) || uv python find $(PINNED) 2>/dev/null \
	|| (cd / && python3 $(LOCATE)))
VERSION := $(shell "$(PYTHON)" -c 'import sys; print(*sys.version_info[:2], sep=".")')
INSTALLED := .venv/.packages-$(VERSION)
BIN := .venv/bin
PACKAGES := -e packages/osaka-env -e packages/osaka-agents

.PHONY: demo test lint docs benchmark gpu-check gpu wheels tables atlas check-python

demo: $(INSTALLED)
	$(BIN)/osaka run OSAKA-Synbols-v0 --alpha 0.98 --agent tide c-maml online-adam --steps 1500 \
		--plot runs/demo.png

test: check-python .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8

lint: check-python .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: check-python .venv/.dev
	$(BIN)/mkdocs build

benchmark: check-python .venv/.dev
	$(BIN)/python benchmarks/run.py

gpu-check: check-python .venv/.dev
	$(BIN)/python scripts/check_gpu.py

# Everything that needs a GPU. Interrupted runs resume.
gpu: gpu-check
	$(BIN)/python benchmarks/run.py --device cuda
	$(BIN)/osaka compare benchmarks/tide.toml
	$(BIN)/osaka reproduce synbols --out results/synbols
	$(BIN)/osaka reproduce omniglot --out results/omniglot
	$(BIN)/osaka leaderboard
	$(BIN)/python scripts/update_tables.py

wheels: check-python .venv/.dev
	$(BIN)/python scripts/check_wheels.py

tables: $(INSTALLED)
	$(BIN)/python benchmarks/tide_results.py
	$(BIN)/python benchmarks/control_results.py
	$(BIN)/python scripts/update_tables.py

atlas: .venv/.atlas
	$(BIN)/python scripts/build_atlas.py

$(INSTALLED): $(wildcard packages/*/pyproject.toml)
	test -e $@ || "$(PYTHON)" -m venv --clear .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install $(PACKAGES)
	touch $@

.venv/.dev .venv/.atlas: .venv/.%: $(INSTALLED) pyproject.toml
	$(BIN)/python -m pip install --group $*
	touch $@

check-python:
	@test "$(VERSION)" = "$(PINNED)" || { \
		echo "The tests need Python $(PINNED), for h5py and Ray, but found $(VERSION)."; \
		echo "Run 'uv python install $(PINNED)' or 'pyenv install $(PINNED)', or pass PYTHON=/path/to/python."; \
		exit 1; } >&2
