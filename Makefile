# Each target sets up .venv by itself. BUILD.md has the details.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
# Through the environment, so that no shell reads a path as a command.
export DATA

.PHONY: demo test bench wheel

demo: $(READY)
	$(BIN)/python -m examples.demo $${DATA:+"$$DATA"}

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup

bench: $(READY)
	$(BIN)/python -m benchmarks $(SECTIONS)

wheel: $(READY)
	$(BIN)/python -m build

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
