# Each target sets up what it needs, in a virtual environment inside this folder.
PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/trl_feedback
PINS := .ci/constraints.txt
PIP := -m pip install --quiet --disable-pip-version-check
BUILD_VLLM := tests/stack/build_vllm.sh
ONE_RANK_TESTS := -m pytest --numprocesses 2 --dist loadfile

unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-data test-learning test-stack test-hosts test-lowest test-newest test-gpu gpu-is-present lint bench studies

demo: .venv/installed
	.venv/bin/accelerate launch recipes/murphy.py $(ARGS)

test: .venv/installed
	.venv/bin/python $(ONE_RANK_TESTS) -m "not learning" $(ARGS)

test-data:
	$(PYTHON) -m tests.public_data

test-learning: .venv/installed
	.venv/bin/python -m pytest --numprocesses 2 -m learning $(ARGS)

test-stack: .venv-stack/installed
	.venv-stack/bin/python -m pytest tests/stack $(ARGS)

test-hosts: .venv-conda/installed
	.venv-conda/bin/python -m pytest tests/hosts tests/sandbox $(ARGS)

# The two ends of the version ranges in pyproject.toml.
test-lowest test-newest: test-%: .venv-%/installed
	.venv-$*/bin/python $(ONE_RANK_TESTS) $(ARGS)
	.venv-$*/bin/python -m pytest tests/stack $(ARGS)

test-gpu: .venv-gpu/installed
	.venv-gpu/bin/python -m tests.gpu $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-logo
	.venv/bin/mypy

docs: .venv/installed
	.venv/bin/python -m tests.api_pages

bench: .venv/installed
	.venv/bin/python -m tests.benchmarks $(ARGS)

studies: .venv/installed
	.venv/bin/python -m recipes.studies.run $(if $(SEEDS),--seeds $(SEEDS)) $(ARGS)

# torch goes first and alone, so that nothing else chooses its build.
.venv/installed: pyproject.toml $(PINS)
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) --constraint $(PINS) torch
	.venv/bin/python $(PIP) --constraint $(PINS) --editable '.[dev]'
	touch $@

# DeepSpeed and a CPU build of vLLM, at the versions in the first prerequisite.
define install-stack
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) --constraint $< torch
	wheel=$$($(BUILD_VLLM) $(CURDIR)/$(@D)/bin/python $(shell sed -n 's/^vllm==//p' $<) $(CACHE)/wheels) && \
		DS_ACCELERATOR=cpu $(@D)/bin/python $(PIP) --constraint $< --editable '.[dev,deepspeed,vllm]' numba "$$wheel"
	$(@D)/bin/python -m pip uninstall --quiet --yes triton
	touch $@
endef

.venv-stack/installed: $(PINS) pyproject.toml $(BUILD_VLLM)
	$(install-stack)

.venv-lowest/installed .venv-newest/installed: .venv-%/installed: .ci/%.txt pyproject.toml $(BUILD_VLLM)
	$(install-stack)

# conda-forge's Python, with only what the graders need.
.venv-conda/installed: $(PINS)
	rm -rf .venv-conda
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-conda --channel conda-forge python=3.13 pip
	.venv-conda/bin/python $(PIP) --constraint $(PINS) math-verify numpy psutil pytest pytest-timeout pyyaml
	touch $@

# The versions that a user gets, with vLLM's own CUDA wheel.
.venv-gpu/installed: pyproject.toml | gpu-is-present
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python $(PIP) --editable '.[dev,deepspeed,vllm]'
	touch $@

gpu-is-present:
	@nvidia-smi --list-gpus 2>/dev/null | grep -q GPU || { echo "No NVIDIA GPU was found, so nothing was checked."; exit 1; }
