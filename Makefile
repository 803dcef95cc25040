PYTHON ?= python3
DATA ?= ../shared/data/us350.parquet
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: install demo test test-slow lint docs bench constraints

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nextbar needs Python 3.11 or newer. Try: make PYTHON=python3.12")'
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info >= (3, 15) and "Great Expectations needs a Python below 3.15, so nextbar does too. Try: make PYTHON=python3.14")'
	@echo "Installing nextbar and its libraries into .venv. This happens once, and takes about 2 to 5 minutes."
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.developed: .venv/.installed
	@echo "Installing the development tools into .venv."
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dask,dev,docs,team]'
	touch $@

demo: install
	$(BIN)/nextbar run --demo
	$(BIN)/nextbar backtest --name demo
	$(BIN)/nextbar run --study examples/simulated.yaml
	$(BIN)/nextbar backtest --name simulated

test: .venv/.developed
	$(PYTEST) -m "not slow"

test-slow: .venv/.developed
	$(PYTEST) -m slow

lint: .venv/.developed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# Any warning fails the build: a broken link or anchor, or a page that docs/index.md does not list.
docs: .venv/.developed
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site
	@echo "Open site/docs/index.html"

.venv-peers/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	touch $@

bench: .venv/.developed .venv-peers/.installed
	$(BIN)/python -m benchmarks.reference $(DATA) --peer-python .venv-peers/bin/python --bare-fits

# Needs uv. The pins hold for every supported Python and name no URL.
constraints:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --no-header --no-annotate --quiet --output-file constraints.txt
