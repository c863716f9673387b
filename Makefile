PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test containers lint

run: .venv/run.stamp
	$(BIN)/vbl-bs run

# Three workers for two cores: many of the tests only wait for a heartbeat to stop.
test: .venv/dev.stamp
	$(BIN)/pytest -n 3 --dist worksteal

# The limit leaves time for the first test to build the image.
containers: .venv/dev.stamp
	PYTHON=$(BIN)/python .ci/with-docker $(BIN)/pytest --timeout 900 tests/deployment/containers

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/run.stamp
