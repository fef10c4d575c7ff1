PYTHON ?= python$(shell cat .python-version)
# The newest Python for which both MONAI Label and MONAI Deploy install. Only pyenv reads the variable.
APP_PYTHON ?= PYENV_VERSION=3.12 python3.12
BIN := .venv/bin

PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
# The tests that start no server and train no generator.
QUICK := $(addprefix tests/,assessment cases data networks slides stats tables test_geometry.py \
	generation/test_conversion.py jobs/test_ownership.py support/test_honest_numbers.py support/test_released.py)

.PHONY: demo test test-quick lint bench

demo: .venv/.installed
	$(BIN)/gas demo

test: .venv/.dev .venv-label/.installed .venv-deploy/.installed
	$(PYTEST) $(ARGS)

test-quick: .venv/.dev
	$(PYTEST) $(QUICK) $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev .venv-label/.installed .venv-deploy/.installed
	$(BIN)/python -m benchmarks $(ARGS)

.venv-apps/.installed: override PYTHON = $(APP_PYTHON)
.venv/.installed .venv-apps/.installed: pyproject.toml hatch_build.py .python-version
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --upgrade pip
	$(@D)/bin/python -m pip install --editable .
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

# Label and Deploy each get an environment of their own, which borrows from .venv-apps whatever fits, above all torch.
# MONAI itself is never borrowed, because the Deploy SDK installs into its folder.
.venv-%/.installed: .venv-apps/.installed
	.venv-apps/bin/python -m venv --clear --without-pip $(@D)
	.venv-apps/bin/python -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" \
		> "$$($(@D)/bin/python -c 'import site; print(site.getsitepackages()[0])')/borrowed.pth"
	$(@D)/bin/python -m pip install --quiet --ignore-installed --no-deps "$$(.venv-apps/bin/python -m pip list --format=freeze | grep '^monai==')"
	$(@D)/bin/python -m pip install --quiet --no-warn-conflicts --editable '.[$*]'
	touch $@
