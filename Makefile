PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint sweep-ops sweep-decoders

demo: $(READY)
	$(BIN)/ridgeline profile -o demo.html

# Tests that time things run last, with the cores to themselves. All share one cache, so the C is built once.
test: $(READY)
	export RIDGELINE_TEST_CACHE=$$(mktemp -d) && trap 'rm -rf "$$RIDGELINE_TEST_CACHE"' EXIT && \
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -m "not runs_exclusively" -n auto --maxprocesses 4 --dist worksteal && \
	$(BIN)/python -m pytest -q -m runs_exclusively

# Serving figures against a real run of each causal LM in transformers, or of those in TYPES.
sweep-decoders: $(READY)
	PYTHONPATH=tests $(BIN)/python -W ignore tests/forecast/sweep_decoders.py $(TYPES)

# Counts against a dispatch-level oracle, on every sample of torch's OpInfo and ModuleInfo tables.
sweep-ops: $(READY)
	$(BIN)/python tests/cost/op_oracle.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable .
	touch $@
