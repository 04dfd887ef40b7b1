PYTHON ?= python3
# More than there are cores, since most tests spend most of their time waiting.
WORKERS ?= 5
SPREAD := -n $(WORKERS) --dist loadgroup --no-loadscope-reorder
BIN := .venv/bin
READY := .venv/.ready

.DEFAULT_GOAL := help
.PHONY: help install demo test test-journeys test-install test-clouds test-deploy test-faults bench lint format proto lock release

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-14s %s\n", $$1, $$2}' Makefile

install: $(READY) ## Install Skerry and its development tools into .venv

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Skerry needs Python 3.11 or newer. Name one: make PYTHON=python3.12"; exit 1; }
	@echo "Installing Skerry into .venv" >&2
	@$(PYTHON) scripts/make_venv.py
	@$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--requirement requirements.lock --editable .
	@$(BIN)/python -m compileall -q libs services
	@touch $@

demo: $(READY) ## Run a task and a service's rollout on this machine
	@$(BIN)/python scripts/demo.py

test: $(READY) ## Run the tests
	$(BIN)/pytest -m 'not (journeys or faults or clouds or installs)' --ignore tests/deploy $(SPREAD)

test-journeys: $(READY) ## Run the long stories: fleets, rollouts, money, backups, crashes, the manual
	$(BIN)/pytest -m 'journeys and not faults' $(SPREAD)

test-install: $(READY) ## Try installs from git and from the wheel, and the demo
	$(BIN)/pytest -m installs -n 2 tests/e2e/test_install.py

test-clouds: $(READY) ## Run the backends of AWS, Google Cloud and Lambda against stand-ins
	$(BIN)/pytest -m clouds -n 2 --dist loadfile tests/backends tests/clouds

test-deploy: $(READY) ## Check the Helm chart and the Compose files
	$(BIN)/pytest -n 2 --dist loadfile tests/deploy

test-faults: $(READY) ## Run the full-size fault tests
	$(BIN)/pytest -m faults

bench: $(READY) ## Measure speed and footprint against the targets
	$(BIN)/python -m tests.bench

lint: $(READY) ## Check style, types, imports, protos, generated files and the released API
	$(BIN)/ruff check --no-cache .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	$(BIN)/python scripts/generate.py --check
	$(BIN)/python -m tests.released check

format: $(READY) ## Format the code and the protos
	$(BIN)/ruff check --no-cache --fix-only --quiet .
	$(BIN)/ruff format --quiet .
	$(BIN)/buf format --write

proto: $(READY) ## Regenerate all that comes from proto/
	$(BIN)/python scripts/generate.py

lock: $(READY) ## Pin the dependencies of pyproject.toml in requirements.lock
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group dev --all-extras --output-file requirements.lock pyproject.toml

release: $(READY) ## Record this version's API and data, for later versions to keep working with
	$(BIN)/python -m tests.released record
