PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint openapi benchmark

run: .venv/.installed
	$(BIN)/knotwork serve

test: .venv/.installed-test
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/.installed-test .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

openapi: .venv/.installed
	$(BIN)/knotwork openapi > openapi/openapi.json

benchmark: .venv/.installed-benchmark
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-%: .venv/.installed
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
