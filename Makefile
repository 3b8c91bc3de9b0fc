PYTHON ?= python3
BIN := .venv/bin
# Debian puts pgbouncer where only root's PATH looks.
export PATH := $(PATH):/usr/sbin

.PHONY: dev test test-system deb lint bench postgresql

dev: postgresql
	@$(BIN)/queued dev $(ARGS)

test: postgresql lint build/django/installed
	@.ci/install-missing jq php php-pgsql pgbouncer faketime chromium
	$(BIN)/pytest -n 3 --ignore tests/benchmarks --ignore tests/packaging $(ARGS)

# Needs root: it boots systemd in a throw-away container, and installs the package there.
test-system: deb
	@.ci/install-missing systemd-nspawn debootstrap
	$(BIN)/pytest tests/packaging $(ARGS)

deb: .venv
	@.ci/install-missing dpkg-deb /usr/bin/python3
	packaging/build-deb

lint: .venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: postgresql
	$(BIN)/python -m tests.benchmarks $(ARGS)

postgresql: .venv
	@.ci/install-missing postgresql

build/django/installed: pyproject.toml constraints.txt
	@PYTHON=$(PYTHON) .ci/install-django
	@touch $@

.venv: .venv/installed
	@touch $@

# A file of its own marks success, so that an interrupted install is done again.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("queued needs Python 3.11 or later: name one, as in `make PYTHON=python3.12`.")'
	@PYTHON=$(PYTHON) .ci/install-missing venv
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[web,dev]'
	@touch $@
