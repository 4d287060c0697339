# Each target but gpu-check creates its environment first. PYTHON=/path/to/python chooses the
# interpreter, and GPU_PYTHON that for Brian2CUDA, which pins an older Brian2 and so has its own.
find_python = $(shell export PYENV_VERSION=$(1); \
	for python in python$(1) python3 $$(uv python find $(1) 2>/dev/null); do \
	$$python -c 'import sys; sys.version.startswith("$(1).") or sys.exit(1); print(sys.executable)' \
	2>/dev/null && break; done)
require_python = test -n "$(1)" || { echo "This needs Python $(2). Install it, for example with 'pyenv install $(2)' or 'uv python install $(2)'." >&2; exit 1; }

PYTHON ?= $(call find_python,3.14)
GPU_PYTHON ?= $(call find_python,3.12)
BIN := .venv/bin
GPU_BIN := .venv-gpu/bin
INSTALL := -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint gpu-setup gpu-check gpu-rehearsal

demo: .venv/installed
	$(BIN)/visattn demo --out demo --overwrite

# Each core has a worker, beside which the threads of torch and BLAS would only busy-wait.
test: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-setup: .venv-gpu/installed
	$(GPU_BIN)/python $(INSTALL) --ignore-requires-python --editable ".[cuda,licnn]" "jax[cuda13]"

# Compute nodes are often offline, so this installs nothing. Without .venv-gpu it uses python3's packages.
gpu-check:
	PYTHONPATH="$(CURDIR):$$PYTHONPATH" $(or $(wildcard $(GPU_BIN)/python),python3) benchmarks/gpu_check.py

# With no GPU: links brian2cuda with nvcc, and runs gpu-check with the cuda kernel emulated on the CPU.
gpu-rehearsal: .venv-gpu/rehearsal
	$(GPU_BIN)/python -m pytest tests/model/engines/test_brian2cuda.py
	$(GPU_BIN)/python benchmarks/gpu_check.py --rehearse

.venv/installed: pyproject.toml constraints.txt
	@$(call require_python,$(PYTHON),3.14)
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --editable .
	touch $@

# PySODMetrics asks for an older NumPy than it needs.
.venv/dev: .venv/installed
	$(BIN)/python $(INSTALL) --editable ".[dev]"
	$(BIN)/python $(INSTALL) --no-deps pysodmetrics
	touch $@

.venv-gpu/installed: pyproject.toml constraints.txt
	@$(call require_python,$(GPU_PYTHON),3.12)
	$(GPU_PYTHON) -m venv .venv-gpu
	$(GPU_BIN)/python $(INSTALL) --ignore-requires-python --editable ".[brian2cuda]"
	command -v nvcc || $(GPU_BIN)/python -m pip install --quiet "cuda-toolkit[cccl,nvcc,profiler]==13.*"
	touch $@

.venv-gpu/rehearsal: .venv-gpu/installed
	$(GPU_BIN)/python $(INSTALL) hypothesis pytest
	touch $@
