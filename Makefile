# Every target sets up what it needs, inside this folder. Only a missing compiler or header is
# installed on the system, with apt-get.

PYTHON ?= $(shell command -v python3 || echo python3)
PYTHON := $(PYTHON)

# One wheel serves two environments. The second adds Open MPI, and borrows all else from the first.
MPICH := $(CURDIR)/.venv
OPENMPI := $(CURDIR)/.venv-openmpi
PIP := $(MPICH)/bin/python -m pip --quiet --disable-pip-version-check
export PATH := $(MPICH)/bin:$(PATH)

# Open MPI refuses root, which is who CI and containers are.
export OMPI_ALLOW_RUN_AS_ROOT := 1
export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM := 1

# A new compiler's new warning should fail the checks, but not somebody's first run.
WERROR := $(if $(filter test lint,$(MAKECMDGOALS)),true,false)

NATIVE := $(shell find native bindings -name '*.[ch]' -o -name '*.[ch]pp' -o -name '*.cu*')
TEST_NATIVE := $(shell find tests -name '*.[ch]' -o -name '*.[ch]pp')
SOURCES := $(NATIVE) $(shell find mpistream bindings -name '*.py' -o -name '*.pyi') \
	$(wildcard meson.build meson.options */meson.build) pyproject.toml

.PHONY: install demo test test-gpu lint format bench clean

install: build/installed

demo: install
	$(MPICH)/bin/mpiexec -n 2 $(MPICH)/bin/mpistream life --size 1024x1024 --steps 1000
	$(MPICH)/bin/mpiexec -n 2 $(MPICH)/bin/mpistream bench life --sizes 64,256,1024

test: lint $(OPENMPI)/ready $(MPICH)/has-test
	PYTHON=$(PYTHON) .ci/system-packages test
	pytest $(PYTEST_ARGS)

test-gpu:
	PYTHON=$(PYTHON) .ci/test-gpu

lint: install $(MPICH)/has-lint
	ruff check
	ruff format --check
	mypy
	@clang-format --dry-run --Werror $(NATIVE) $(TEST_NATIVE)
	@printf '%s\n' $(filter %.c %.cpp,$(NATIVE)) | xargs -P "$$(nproc)" -n 4 clang-tidy --quiet -p build/wheel

format: $(MPICH)/has-lint
	ruff format
	ruff check --fix
	@clang-format -i $(NATIVE) $(TEST_NATIVE)

# MPI is at its fastest without thread support, and shared memory needs none.
bench: $(OPENMPI)/ready
	for env in $(MPICH) $(OPENMPI); do for name in pingpong calls life halo; do \
		MPI4PY_RC_THREAD_LEVEL=single $$env/bin/mpiexec -n 2 $$env/bin/mpistream bench $$name \
		|| exit; echo; done; done

clean:
	rm -rf build dist $(MPICH) $(OPENMPI)

$(MPICH)/created:
	PYTHON=$(PYTHON) .ci/system-packages
	$(PYTHON) -m venv $(MPICH)
	$(PIP) install 'pip>=25.1'
	touch $@

$(MPICH)/has-%: $(MPICH)/created pyproject.toml
	$(PIP) install --group $*
	touch $@

build/installed: $(MPICH)/has-build $(SOURCES)
	rm -f dist/*.whl
	$(PIP) wheel . --no-deps --no-build-isolation --wheel-dir dist \
		--config-settings build-dir=build/wheel --config-settings setup-args=-Dwerror=$(WERROR)
	$(PIP) install --force-reinstall --no-deps dist/*.whl
	$(PIP) install "$$(ls dist/*.whl)[mpich]"
	touch $@

site_packages = $$($(1)/bin/python -c 'import site; print(site.getsitepackages()[0])')

$(OPENMPI)/ready: build/installed
	$(MPICH)/bin/python -m venv --without-pip $(OPENMPI)
	echo $(call site_packages,$(MPICH)) > $(call site_packages,$(OPENMPI))/borrowed.pth
	$(PIP) --python $(OPENMPI) install --ignore-installed --no-deps dist/*.whl
	$(PIP) --python $(OPENMPI) install "$$(ls dist/*.whl)[openmpi]"
	touch $@

.PRECIOUS: $(MPICH)/has-%
