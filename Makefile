PYTHON ?= python3
BIN := .venv/bin
SLURM_PACKAGES := slurmctld slurmd slurm-client munge iproute2
LUA := shared/kubeshard/store
STYLUA_VERSION := 2.5.2
STYLUA := $(BIN)/stylua-$(STYLUA_VERSION)
# The one on PATH, or else Debian's. A system with neither has none.
LUACHECK := $(shell command -v luacheck || { command -v apt-get >/dev/null && echo $(BIN)/luacheck; })

.PHONY: install demo test test-unit test-node test-slurm test-packaging lint format bench chaos soak \
  chart system-tools bytecode clean

install: .venv/.with-sandbox .venv/.with-dashboard .venv/.with-cloudflare .venv/.with-tracing .venv/.with-dev

demo: .venv/.with-sandbox .venv/.with-dashboard
	@exec $(BIN)/kubeshard demo

# The tests run short of CPU. The two variables save some in the API servers and etcd: they collect
# garbage less often, and have no idle thread spinning.
test: lint system-tools bytecode
	GOGC=400 GOMAXPROCS=1 $(BIN)/pytest --numprocesses 6 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

# Where PYTHONDONTWRITEBYTECODE is set, as in many images, each process would compile the source anew.
bytecode: install
	@$(BIN)/python -m compileall -q shared producer workers cli chaos tests/support

# The tests that need no server.
test-unit: .venv/.with-unit
	$(BIN)/pytest tests/unit $(PYTEST_ARGS)

# conda-forge has neither. Where apt cannot give one, its test is skipped. promtool is only
# unpacked, since its package would also start a Prometheus service.
system-tools: | $(BIN)/pip
	-@command -v chromium >/dev/null || [ "$$(id -u)" != 0 ] || \
	  { apt-get update -qq && apt-get install -qq --yes --no-install-recommends chromium >/dev/null; }
	-@command -v promtool >/dev/null || [ -x $(BIN)/promtool ] || { cd .venv && \
	  { apt-get download -qq prometheus || { apt-get update -qq && apt-get download -qq prometheus; }; } && \
	  dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x --strip-components=2 ./usr/bin/promtool && \
	  rm prometheus_*.deb; }

# Needs root on Debian: it builds the images, and runs the chart on a real node.
test-node: install
	$(BIN)/python -m tests.node $(PYTEST_ARGS)

# Needs root on Debian or Ubuntu: it installs Slurm, and makes network namespaces.
test-slurm: install
	dpkg --status $(SLURM_PACKAGES) >/dev/null 2>&1 || \
	  { apt-get update && apt-get install --yes --no-install-recommends $(SLURM_PACKAGES); }
	$(BIN)/pytest --real-slurm tests/controllers/real_slurm

test-packaging: install
	$(BIN)/pytest --packaging tests/operations/packaging

lint: install $(STYLUA) $(LUACHECK)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(STYLUA) --check $(LUA)
	$(if $(LUACHECK),$(LUACHECK) --quiet $(LUA),@echo "Skipping luacheck: it is not on PATH, and there is no apt.")
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.with-dev $(STYLUA)
	$(BIN)/ruff format .
	$(STYLUA) $(LUA)

bench: .venv/.with-sandbox .venv/.with-tracing .venv/.with-bench
	$(BIN)/python -m benchmarks $(BENCH_ARGS)

chaos: bytecode
	$(BIN)/python -m chaos $(CHAOS_ARGS)

soak: install
	$(BIN)/python -m chaos.soak

# After changing a bundled controller's CRDs, views or permits.
chart: install
	$(BIN)/python helm/generate.py

clean:
	rm -rf .venv

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# From conda-forge, in the same way as the sandbox's servers.
$(STYLUA): | .venv/.with-sandbox
	@folder=$$($(BIN)/python -c "from kubeshard_cli.sandbox.install import servers; \
	  print(servers(('stylua=$(STYLUA_VERSION)',)))") && ln -sf "$$folder/stylua" $@

$(BIN)/luacheck: | $(BIN)/pip
	@.ci/unpack-luacheck

# One stamp per extra, so that the demo does not wait for the linters to install.
.venv/.with-%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing kubeshard[$*] into .venv"
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	@touch $@

.NOTPARALLEL:
