PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)
# Each job is a new Python process, which would otherwise compile its imports again.
unexport PYTHONDONTWRITEBYTECODE
INSTALLED := $(VENV)/.installed
RUN := $(VENV)/bin/
PYTEST := OMP_NUM_THREADS=1 $(RUN)pytest --no-loadscope-reorder $(TESTS)
VLLM ?= $(abspath .venv-vllm)
REQUIRE_PYTHON := -c 'import sys; sys.version_info >= (3, 14) or sys.exit(sys.argv[1])'

.PHONY: demo test test-slow test-slurm test-vllm test-install test-extended test-gpu lint bench install \
	install-vllm lock docs

demo: $(INSTALLED)
	$(RUN)snakemake --cores all --configfile config/demo.yaml --quiet rules host
	@echo "Open the report: results/demo/report.html"

test: $(INSTALLED)
	$(PYTEST) -n 2 --dist loadfile

test-slow: $(INSTALLED)
	$(PYTEST) -n 2 -m slow

test-slurm: $(INSTALLED)
	$(PYTEST) -n 2 -m slurm

test-vllm: install-vllm
	PRIMAFACIE_VLLM=$(VLLM) $(PYTEST) -m vllm

test-install: $(INSTALLED)
	$(PYTEST) -n 2 --dist loadfile -m install

# The four suites above in one session. The third worker computes while another waits for SLURM or a download.
test-extended: install-vllm
	PRIMAFACIE_VLLM=$(VLLM) $(PYTEST) -n 3 --dist loadgroup --durations 15 -m '(slow or slurm or vllm or install) and not gpu'

test-gpu: $(INSTALLED)
	$(RUN)pytest -m gpu tests/integration/models/test_gpu_paths.py

lint: $(INSTALLED)
	$(RUN)ruff check .
	$(RUN)ruff format --check .
	$(RUN)mypy
	$(RUN)lint-imports --no-cache
	$(RUN)snakefmt --check Snakefile workflow
	$(RUN)snakemake --lint --configfile config/demo.yaml

# One benchmark: make bench ONLY=judging. Its vLLM rows need the environment that test-vllm builds.
bench: $(INSTALLED)
	$(if $(wildcard $(VLLM)),PRIMAFACIE_VLLM=$(VLLM)) $(RUN)python -m benchmarks $(ONLY)

install: $(INSTALLED)

install-vllm: $(INSTALLED)
	.ci/install-vllm $(VLLM)

$(RUN)uv:
	@$(PYTHON) $(REQUIRE_PYTHON) "$(PYTHON) is older than Python 3.14. Name a newer one: make PYTHON=python3.14"
	test -x $(RUN)python || $(PYTHON) -m venv $(VENV)
	$(RUN)python -m pip install --quiet --constraint constraints.txt uv

$(INSTALLED): pyproject.toml constraints.txt | $(RUN)uv
	@$(RUN)python $(REQUIRE_PYTHON) "$(VENV) has a Python older than 3.14. Delete $(VENV) and run make again."
	$(RUN)uv pip install --quiet --python $(RUN)python --constraints constraints.txt --editable '.[dev]'
	touch $@

# Resolves the latest releases. It must run while the old pins conflict with pyproject.toml, so it installs nothing.
lock:
	$(RUN)python -m tests.support.environments

docs: $(INSTALLED)
	$(RUN)python -m primafacie.config.reference > docs/configuration.md
