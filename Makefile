PYTHON ?= python3
BIN := .venv/bin

KERNEL := setup.py $(wildcard uqtrain/engine/kernel/sources.py uqtrain/engine/kernel/c/*.[ch])
LOWEST := .venv-lowest
TESTS ?= tests/uqtrain tests/sweeps
CORE := $(addprefix tests/uqtrain/,metrics uncertainty data/test_splits.py data/test_table.py engine/kernel/test_kernel_against_torch.py) \
	$(addprefix tests/sweeps/,definition/test_sweep_file.py search/test_search.py selection/test_choice.py selection/test_evidence.py store/test_folder.py)
PAGES := README.md CONTRIBUTING.md CITATION.cff LICENSE docs cluster/README.md examples/own_code.py tests/ordinal.py tests/sequences.py

.PHONY: install demo test test-quick test-slow test-lowest lint docs sanitize

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/uqsweep run quickstart

test: .venv/.installed-dev
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder -m "not slow"

# The core, in about a minute: metrics, rules, the kernel, the search, the choice and the stored folder.
test-quick: .venv/.installed-dev
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile -m "not slow" $(CORE)

test-slow: .venv/.installed-dev
	$(BIN)/python -m pytest -m slow

# Each dependency at exactly its lower bound, in an environment of its own. It takes 6 GB, and is no part of CI.
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/python -m pytest $(TESTS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

# The manual and the Python reference, in build/site. PAGES has every file that a page links to.
docs: .venv/.installed-dev
	rm -rf build/pages && mkdir -p build/pages
	tar -cf - $(PAGES) | tar -xf - -C build/pages
	$(BIN)/mkdocs build

# The kernel's tests, on a copy that is built with gcc's address and undefined-behaviour sanitizers.
sanitize: .venv/.installed-dev
	tests/uqtrain/engine/kernel/sanitize.sh $(abspath $(BIN)/python)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml $(KERNEL) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml $(KERNEL) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@ .venv/.installed

$(LOWEST)/.installed: pyproject.toml
	test -d $(LOWEST) || $(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	sed -nE 's/^    "([a-z0-9._-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' pyproject.toml > $(LOWEST)/bounds.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/bounds.txt --editable '.[dev]'
	touch $@
