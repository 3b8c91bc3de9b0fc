PYTHON ?= python3
BIN := .venv/bin
# Debian puts pgbouncer where only root's PATH looks.
export PATH := $(PATH):/usr/sbin

SUITE := -n 3 -m 'not slow' --ignore tests/benchmarks --ignore tests/packaging \
	--ignore tests/celery_packages
SUITE_NEEDS := jq node perl ruby php php-pgsql pgbouncer
# Left to `test-slow`, so that `test` stays under five minutes on two cores.
HEAVY := tests/chaos tests/cli tests/integrations \
	$(patsubst %,tests/daemon/test_%.py,applications limits ordering recovery \
		administration changing_tasks helpers pauses persistent starting workers) \
	$(wildcard tests/store/test_released_*.py) \
	$(wildcard tests/web/test_browser*.py) tests/web/test_commands.py tests/web/test_deployment.py
HEAVY_NEEDS := pgbouncer faketime chromium node nginx openssl promtool
CORE := -n 3 -m 'not slow' tests/store tests/daemon tests/chaos
# Under root, PostgreSQL runs as another user, who must be able to read this folder.
VERSIONS ?= $(CURDIR)/.versions
CELERY_VERSION ?= 5.7.0
# The `celery` command would read this variable as its option --version.
unexport CELERY_VERSION
CELERY := build/celery-$(CELERY_VERSION)
# Older versions of Celery lack some of these files.
CELERY_TESTS = $(shell ls $(CELERY)/suite/t/integration/test_*.py | grep -E '_(canvas|group_chains|tasks).py')
# Tests start hundreds of interpreters, each of which would compile queued anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: dev test test-slow test-celery test-celery-packages test-versions chaos test-system deb lint bench postgresql

dev: postgresql
	@$(BIN)/queued dev $(ARGS)

test: postgresql lint build/django/installed
	@.ci/install-missing $(SUITE_NEEDS)
	$(BIN)/pytest $(SUITE) $(addprefix --ignore ,$(HEAVY)) $(ARGS)

test-slow: postgresql build/django/installed
	@.ci/install-missing $(SUITE_NEEDS) $(HEAVY_NEEDS)
	$(BIN)/pytest -n 3 -m 'not slow' $(HEAVY) $(ARGS)
	$(BIN)/pytest -m slow tests/store tests/daemon tests/chaos tests/acceptance tests/integrations \
		tests/docs $(ARGS)

# Celery's own integration tests, with queued as broker, worker and result backend.
test-celery: test-celery-packages $(CELERY)/installed
	@.ci/install-missing redis-server
	PYTHONPATH=$(CURDIR):$(CURDIR)/$(CELERY)/suite $(CELERY)/bin/pytest -n 8 --dist worksteal \
		-c tests/celery_suite/pytest.ini --rootdir $(CELERY)/suite $(CELERY_TESTS) $(ARGS)

chaos: postgresql
	$(BIN)/python -m tests.model $(MODEL_ARGS)
	$(BIN)/python -m tests.chaos $(ARGS)

# Third-party packages for Celery and Django, in a virtual environment of their own.
test-celery-packages: postgresql build/celery-packages/installed
	build/celery-packages/bin/pytest tests/celery_packages $(PACKAGES_ARGS)

build/celery-packages/installed: tests/celery_packages/requirements.txt pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -e . -r $<
	@touch $@

# The oldest and newest PostgreSQL, the oldest Python for workers, and the newest for everything.
test-versions: postgresql build/django/installed $(addsuffix /installed,$(addprefix $(VERSIONS)/,\
		postgresql-14 postgresql-18 python-3.9 venv))
	@.ci/install-missing $(SUITE_NEEDS) $(HEAVY_NEEDS)
	$(VERSIONS)/python-3.9/bin/pip install --quiet pydantic uvloop  # the tests' handlers import them
	@# conda-forge builds PostgreSQL 14 without ICU, which the tests of collations need.
	QUEUED_POSTGRES_BIN=$(VERSIONS)/postgresql-14/bin $(BIN)/pytest $(CORE) \
		-k 'not collation' $(ARGS)
	QUEUED_POSTGRES_BIN=$(VERSIONS)/postgresql-18/bin $(BIN)/pytest $(CORE) $(ARGS)
	WORKER_PYTHON=$(VERSIONS)/python-3.9/bin/python $(BIN)/pytest -n 3 tests/daemon \
		-m 'not python311' $(ARGS)
	$(VERSIONS)/venv/bin/pytest $(SUITE) $(ARGS)

$(VERSIONS)/venv/installed: $(VERSIONS)/python/installed pyproject.toml constraints.txt
	$(VERSIONS)/python/bin/python -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[web,dev]'
	@touch $@

$(VERSIONS)/%/installed:
	.ci/install-version $(@D) $(subst -,=,$*)
	@touch $@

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

build/celery-%/installed: pyproject.toml constraints.txt
	@PYTHON=$(PYTHON) .ci/install-celery $(@D) $*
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
