PYTHON ?= python3
BIN = .venv/bin

.PHONY: example test test-slow proof lint benchmark

example: .venv/.installed
	$(BIN)/onceval run examples/first/eval.yaml

test: .venv/.dev
	$(BIN)/pytest -n 3

test-slow: .venv/.extras
	$(BIN)/pytest -m slow

proof: .venv/.dev
	ONCEVAL_PROOF=long $(BIN)/pytest -n 2 --timeout 0 tests/proof

lint: .venv/.extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.dev
	$(BIN)/python benchmarks/run.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

.venv/.extras: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev,hub]'
	@touch $@ .venv/.dev
