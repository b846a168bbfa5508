PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
BIN = $(VENV)/bin
SUITE = example_suites/test_scenarios.py example_suites/test_shift.py example_suites/test_scramble.py example_suites/test_change.py

.PHONY: demo install test lint test-live bench calibrate

demo: $(VENV)/.demo
	$(BIN)/pytest -q $(SUITE) --setshift-model=sim:adaptive --setshift-report=.setshift/demo.html

# The tests start pytest many times, which is slow without cached bytecode.
test: export PYTHONDONTWRITEBYTECODE =
test: $(VENV)/.test
	$(BIN)/pytest -q -n auto --maxprocesses=8 --dist=worksteal

install: $(VENV)/.lint

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make test-live URL=http://127.0.0.1:8080/v1 HERMES=path/to/hermes-venv/bin/python
test-live: $(VENV)/.test
	SETSHIFT_LIVE_URL=$(URL) SETSHIFT_HERMES_PYTHON=$(HERMES) $(BIN)/pytest -m live -rs tests/live

bench: $(VENV)/.test $(PEERS)/.ready
	$(BIN)/python benchmarks/overhead.py --peers=$(PEERS)/bin/python
	$(BIN)/python benchmarks/cache.py
	$(BIN)/python benchmarks/real_tools.py
	$(BIN)/python benchmarks/scenarios.py
	$(BIN)/python benchmarks/reading_logs.py
	$(BIN)/python benchmarks/baseline_size.py
	$(BIN)/python benchmarks/report_page.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/startup.py

calibrate: $(VENV)/.demo
	$(BIN)/python benchmarks/calibrate_scenarios.py
	$(BIN)/python benchmarks/calibrate_gate.py
	$(BIN)/python benchmarks/calibrate_pass_sizes.py
	$(BIN)/python benchmarks/reference_agents.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	@touch $@

# pip takes over a minute to install these extras, and uv a few seconds.
$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install -q uv

$(VENV)/.test: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python -e '.[test]'
	@touch $@

$(VENV)/.lint: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python -e '.[test,lint]'
	@touch $@ $(VENV)/.test

$(PEERS)/.ready:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install -q inspect-ai openai 'pydantic-ai-slim[openai]'
	@touch $@
