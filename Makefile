PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench clean

install: .venv/.with-sandbox .venv/.with-dashboard .venv/.with-dev

demo: .venv/.with-sandbox .venv/.with-dashboard
	@exec $(BIN)/kubeshard demo

test: lint
	$(BIN)/pytest $(PYTEST_ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.with-sandbox .venv/.with-bench
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

clean:
	rm -rf .venv

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# One stamp per extra, so that the demo does not wait for the linters to install.
.venv/.with-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing kubeshard[$*] into .venv"
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	@touch $@

.NOTPARALLEL:
