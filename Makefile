PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-quick lint docs check-wheel

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# `make demo DATA=path/to/patches` runs the demo on your own folder.
demo: install
	$(BIN)/histobench demo $(if $(DATA),--data "$(DATA)")

# The tests' models are tiny: a process for each core is quicker than threads.
test test-quick check-wheel: export OMP_NUM_THREADS = 1

test: install
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(PYTEST_ARGS)

# For everyday use: files, statistics, patients, labels and images.
QUICK := tests/files tests/stats tests/cohort tests/labels tests/runs tests/images tests/datasets

test-quick: install
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(QUICK) $(PYTEST_ARGS)

# Builds the wheel, installs it outside the checkout, and runs tests/demo with it.
check-wheel: install
	$(BIN)/pytest tests/install/check_wheel.py

# tests/test_manual.py builds it too.
docs: install
	$(BIN)/mkdocs build --strict

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes @biomejs/biome@2.6.11 check --error-on-warnings
