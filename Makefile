PYTHON ?= python3
UV ?= uv
VENV ?= .venv
# More than there are cores: half of a test's time goes in waiting for servers.
WORKERS ?= 4

# The tests start hundreds of interpreters, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(VENV)/bin
OIDC := tests/harness/oidc
PYTEST := $(BIN)/pytest --dist worksteal
# Debian's packages install beside Python's, and the linters run beside both and beside the tests.
TOGETHER := --no-print-directory --jobs 4
COMPILE := $(UV) pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate

.PHONY: help demo quick test test-slow test-all pytest-quick pytest pytest-slow heavy-servers lint bench compile lock player
.PHONY: demo-packages test-packages slow-packages bench-packages

help:
	@echo "make demo       try Bastion on this machine"
	@echo "make quick      run the linters and the tests that need no server (ARGS goes to pytest)"
	@echo "make test       run the linters, and test every area against real servers"
	@echo "make test-slow  run the other tests that Debian's packages can run (needs root)"
	@echo "make test-all   run both, then the tests of the large servers (needs micromamba, and downloads gigabytes)"
	@echo "make lint       run the linters alone"
	@echo "make bench      compare with OpenSSH, PgBouncer and HAProxy (ARGS goes to the benchmarks)"
	@echo "make compile    compile the modules that import cython, if they have changed"
	@echo "make lock       regenerate requirements/*.txt from pyproject.toml (needs uv)"

demo: $(VENV)/.runtime
	@$(BIN)/python etc/compile.py
	@etc/player/copy || echo "The player could not be fetched, so the console will offer transcripts and casts."
	@$(BIN)/bastion demo $(ARGS)

quick:
	@$(MAKE) $(TOGETHER) lint pytest-quick

test:
	@$(MAKE) $(TOGETHER) lint pytest

test-slow:
	@$(MAKE) $(TOGETHER) pytest-slow

# The last run is one process, so that each of the large servers starts once.
test-all:
	@$(MAKE) --no-print-directory test
	@$(MAKE) --no-print-directory test-slow
	@$(MAKE) --no-print-directory heavy-servers
	$(BIN)/pytest -m heavy $(ARGS)

# tests/conftest.py says what the marks mean.
pytest-quick: $(VENV)/.cached compile player
	$(PYTEST) --numprocesses 2 -m "not server and not slow and not heavy" $(ARGS)

pytest: $(VENV)/.cached compile $(OIDC)/node_modules/.package-lock.json player
	$(PYTEST) --numprocesses $(WORKERS) -m "not slow and not heavy" $(ARGS)

pytest-slow: $(VENV)/.cached compile $(OIDC)/node_modules/.package-lock.json player slow-packages
	$(PYTEST) --numprocesses $(WORKERS) -m "slow and not heavy" $(ARGS)

heavy-servers: $(VENV)/.dev | slow-packages
	set -e; for script in etc/heavy/*; do PYTHON=$(PYTHON) $$script .heavy; done

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: compile | bench-packages
	$(BIN)/python -m benchmarks $(ARGS)

compile: $(VENV)/.dev
	$(BIN)/python etc/compile.py

# The second lock is held to the first, so that the tests run the versions that the demo does.
lock:
	echo pip | $(COMPILE) - --output-file requirements/pip.txt
	$(COMPILE) pyproject.toml requirements/build.in --output-file requirements/runtime.txt
	$(COMPILE) pyproject.toml requirements/build.in --group dev --constraints requirements/runtime.txt \
		--output-file requirements/dev.txt

player: | test-packages
	@etc/player/copy

demo-packages test-packages slow-packages bench-packages:
	@PYTHON=$(PYTHON) VENV=$(VENV) etc/install-packages $(@:-packages=)

# One apt-get at a time.
test-packages: | demo-packages
slow-packages bench-packages: | test-packages

# The pip that comes with Python 3.11 takes twice as long over the rest.
$(BIN)/pip: | demo-packages
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --require-hashes --requirement requirements/pip.txt

$(VENV)/.runtime $(VENV)/.dev: $(VENV)/.%: requirements/%.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --require-hashes --requirement $<
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@

# Caches the bytecode of what the tests import, once and not in each worker. The run that follows reports any error.
$(VENV)/.cached: $(VENV)/.dev
	@$(BIN)/pytest --collect-only >/dev/null 2>&1 || true
	@touch $@

$(OIDC)/node_modules/.package-lock.json: $(OIDC)/package-lock.json | test-packages
	cd $(OIDC) && npm ci --ignore-scripts --no-audit --no-fund
