PYTHON ?= $(shell command -v python3.15 >/dev/null && echo python3.15 || echo python3)
PEER_PYTHON ?= python3.14
PORT ?= 8000
BIN := .venv/bin
PEERS := .venv-peers/bin
PIP_INSTALL := $(BIN)/pip install --quiet --only-binary :all: --constraint constraints.txt
COMPILE := $(BIN)/python -c 'from volvane.worker.kernels import prepare_kernels; prepare_kernels()'
CHECKS := verdict forecast_scores volatility_recovery cleaning real_series likelihood recovery posterior posterior_update replication leverage selection drift observed portfolios portfolio_horizons money_market correlation value_at_risk

.PHONY: run test long-tests lint install client-types accuracy bench generic contract limits faults packaging

run: $(BIN)/.runtime-installed ## Start the service, load simulated tickers and judge each
	$(BIN)/volvane serve --demo --port $(PORT)

# The tests start hundreds of processes, which share this bytecode and these kernels. In file order,
# the shared services start late, which saves the processor time of their polling.
test: install ## Run the tests, except the long ones
	$(BIN)/python -m compileall -q app core migrations volvane worker
	$(COMPILE)
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder -m "not long"

long-tests: install ## Run the tests that are too slow for `make test`
	$(BIN)/pytest -m long

lint: install ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

client-types: install ## Regenerate the client's field types from the request schemas
	$(BIN)/python -m scripts.generate_client_types

accuracy: install ## Run the long statistical checks. ONLY=name picks one
	for check in $(or $(ONLY),$(CHECKS)); do $(BIN)/python -m benchmarks.accuracy.$$check || exit; done

generic: install ## Test the core as compiled for the oldest processor of this family
	NUMBA_CPU_NAME=generic $(COMPILE)
	NUMBA_CPU_NAME=generic $(BIN)/pytest --numprocesses 2 --dist loadfile tests/core

contract: install ## Fuzz the API against its OpenAPI document, at length
	VOLVANE_TEST_EXAMPLES=100 VOLVANE_TEST_PHASES=examples,coverage,fuzzing,stateful \
		$(BIN)/pytest tests/service/test_contract.py

limits: install ## Check memory, cancellation and cost estimates over random requests
	$(BIN)/python -m benchmarks.limits

faults: install ## Run over 10,000 jobs through kills and outages
	$(BIN)/python -m benchmarks.faults

packaging: install ## Install from a wheel and from git, and run each read-only
	$(BIN)/python -m benchmarks.packaging

bench: install $(PEERS)/.installed ## Time Volvane beside its peers. ONLY=name picks one benchmark
	$(BIN)/python -m benchmarks.speed $(ONLY)

install: $(BIN)/.dev-installed ## Build .venv, with the development tools

# --clear replaces an environment that another Python version created.
$(BIN)/python3.15:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 15))' || { \
		echo "Volvane needs Python 3.15, and $(PYTHON) is $$($(PYTHON) --version 2>&1)." \
			"Install it, or set PYTHON=/path/to/python3.15." >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv

$(BIN)/.runtime-installed: pyproject.toml constraints.txt | $(BIN)/python3.15
	$(PIP_INSTALL) --editable .
	touch $@

$(BIN)/.dev-installed: pyproject.toml constraints.txt | $(BIN)/python3.15
	$(PIP_INSTALL) --editable '.[dev]'
	touch $@ $(BIN)/.runtime-installed

# Some of the peers have no build for Python 3.15.
$(PEERS)/.installed: benchmarks/peer-requirements.txt
	$(PEER_PYTHON) -m venv --clear .venv-peers
	$(PEERS)/pip install --quiet --requirement $<
	touch $@
