PYTHON ?= python3
BIN := .venv/bin

KERNEL := setup.py $(wildcard uqtrain/engine/kernel/sources.py uqtrain/engine/kernel/c/*.[ch])

.PHONY: install demo test lint sanitize

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/uqsweep run quickstart

test: .venv/.installed-dev
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

# The kernel's tests, on a copy that is built with gcc's address and undefined-behaviour sanitizers.
sanitize: .venv/.installed-dev
	tests/uqtrain/engine/kernel/sanitize.sh $(abspath $(BIN)/python)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml $(KERNEL) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml $(KERNEL) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
