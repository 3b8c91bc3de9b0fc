PYTHON ?= python3
BIN := .venv/bin
# Debian puts pgbouncer where only root's PATH looks.
export PATH := $(PATH):/usr/sbin

.PHONY: dev test lint bench postgresql

dev: postgresql
	@$(BIN)/queued dev $(ARGS)

test: postgresql lint
	@.ci/install-missing php pgbouncer faketime chromium
	$(BIN)/pytest -n 3 --ignore tests/benchmarks --ignore tests/packaging $(ARGS)

lint: .venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: postgresql
	$(BIN)/python -m tests.benchmarks $(ARGS)

postgresql: .venv
	@.ci/install-missing postgresql

.venv: .venv/installed
	@touch $@

# A file of its own marks success, so that an interrupted install is done again.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("queued needs Python 3.11 or later: name one, as in `make PYTHON=python3.12`.")'
	@PYTHON=$(PYTHON) .ci/install-missing venv
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[web,dev]'
	@touch $@
