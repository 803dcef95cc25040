PYTHON ?= python3
DATA ?= ../shared/data/us350.parquet
BIN := .venv/bin

.PHONY: install demo test lint bench constraints

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nextbar needs Python 3.11 or newer. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.developed: .venv/.installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dask,dev]'
	touch $@

demo: install
	$(BIN)/nextbar run --demo
	$(BIN)/nextbar backtest --name demo

test: .venv/.developed
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/.developed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv-peers/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	touch $@

bench: .venv/.developed .venv-peers/.installed
	$(BIN)/python -m benchmarks.reference $(DATA) --peer-python .venv-peers/bin/python

# Needs uv. The pins hold for every supported Python and name no URL.
constraints:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --no-header --no-annotate --quiet --output-file constraints.txt
