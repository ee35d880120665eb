PYTHON ?= python3
BIN := .venv/bin
SLURM_PACKAGES := slurmctld slurmd slurm-client munge iproute2

.PHONY: install demo test test-slurm lint bench chaos soak clean

install: .venv/.with-sandbox .venv/.with-dashboard .venv/.with-cloudflare .venv/.with-dev

demo: .venv/.with-sandbox .venv/.with-dashboard
	@exec $(BIN)/kubeshard demo

test: lint
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

# Needs root on Debian or Ubuntu: it installs Slurm, and makes network namespaces.
test-slurm: install
	dpkg --status $(SLURM_PACKAGES) >/dev/null 2>&1 || \
	  { apt-get update && apt-get install --yes --no-install-recommends $(SLURM_PACKAGES); }
	$(BIN)/pytest --real-slurm tests/real_slurm

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.with-sandbox .venv/.with-bench
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

chaos: install
	$(BIN)/python -m chaos $(CHAOS_ARGS)

soak: install
	$(BIN)/python -m chaos.soak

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
