# Every target sets up what it needs, inside this folder. Only a missing compiler or header is
# installed on the system, with apt-get.

PYTHON ?= $(shell .ci/find-python)
PYTHON := $(PYTHON)

# One wheel serves every environment. The others add an MPI, and borrow all else from the first.
MPICH := $(CURDIR)/.venv
OPENMPI := $(CURDIR)/.venv-openmpi
INTEL := $(if $(filter x86_64,$(shell uname -m)),$(CURDIR)/.venv-intel)
WHEEL := build/dist/*.whl
PIP := $(MPICH)/bin/python -m pip --quiet --disable-pip-version-check
export PATH := $(MPICH)/bin:$(PATH)

# Python compiles what is imported, which is a small part of what is installed.
INSTALL := install --no-compile
unexport PYTHONDONTWRITEBYTECODE
# The wheel and each MPI's C library share the core's objects.
export CCACHE_DIR := $(CURDIR)/build/ccache

# Open MPI refuses root, which is who CI and containers are.
export OMPI_ALLOW_RUN_AS_ROOT := 1
export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM := 1

# A new compiler's new warning should fail the checks, but not somebody's first run.
WERROR := $(if $(filter test lint,$(MAKECMDGOALS)),true,false)

NATIVE := $(shell find native bindings -name '*.[ch]' -o -name '*.[ch]pp' -o -name '*.cu*')
FORMATTED := $(NATIVE) $(shell find tests examples kokkos_examples -name '*.[ch]' -o -name '*.[ch]pp')
SOURCES := $(NATIVE) meson.build meson.options pyproject.toml \
	$(shell find mpistream native bindings -name '*.py' -o -name '*.pyi' -o -name meson.build)

AT_ONCE := --jobs --output-sync=target --no-print-directory WERROR=$(WERROR)
LANES := --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: install demo dist test test-all test-dist test-gpu test-intel gpu-costs soak lint format bench
.PHONY: clean test-packages built-and-linted sanitized doubles lint-python lint-native

install: build/installed

demo: install
	mpiexec -n 2 mpistream life --size 1024x1024 --steps 1000
	mpiexec -n 2 mpistream bench life --sizes 64,256,1024

# The sdist holds what is committed, and the wheel is built from the sdist.
dist: $(MPICH)/has-dist
	rm -rf dist
	python -m build --outdir dist

# While apt-get may be replacing the compiler, only what the tests would build again is compiled.
test:
	PYTHON=$(PYTHON) .ci/system-packages
	$(MAKE) $(AT_ONCE) sanitized built-and-linted
	pytest $(LANES) $(PYTEST_ARGS)

built-and-linted: test-packages $(MPICH)/has-build $(MPICH)/has-lint $(MPICH)/has-test
	$(MAKE) $(AT_ONCE) lint doubles $(OPENMPI)/ready $(MPICH)/imported

test-all:
	THOROUGH=1 $(MAKE) test

test-dist: dist
	PYTHON=$(PYTHON) .ci/test-dist

test-gpu:
	.ci/test-gpu

gpu-costs: install
	@PYTHONPATH=tests python -P -m harness.gpu_costs

soak: SEED ?= 2
soak: test-packages $(MPICH)/has-test $(OPENMPI)/ready
	PYTHONPATH=tests python -P -m soak $(SOAK_ARGS)
	FUZZ_SEED=$(SEED) FUZZ_COUNT=8000 pytest tests/native -k fuzz
	FUZZ_SEED=$(SEED) FUZZ_COUNT=100000 pytest tests/pure/test_fuzz_life.py

lint: lint-python lint-native

lint-python: $(MPICH)/has-lint install
	ruff check
	ruff format --check
	mypy

# The library without libfabric is in no build here, and cffi's output is not ours.
lint-native: $(MPICH)/has-lint install build/tidy/build.ninja
	@clang-format --dry-run --Werror $(FORMATTED)
	run-clang-tidy.py -quiet -p build/wheel '^(?!.*/_native\.c)'
	run-clang-tidy.py -quiet -p build/tidy /bindings/c/
	clang-tidy --quiet native/transport/ofi/absent.cpp -- -std=c++20 -Inative -Inative/include

format: $(MPICH)/has-lint
	ruff format
	ruff check --fix
	@clang-format -i $(FORMATTED)

bench: test-packages $(MPICH)/has-test $(OPENMPI)/ready $(INTEL:%=%/ready)
	PYTHONPATH=tests python -P -m benchmarks $(BENCH_ARGS)
	$(if $(and $(INTEL),$(if $(BENCH_ARGS),,all)),$(MAKE) test-intel)

test-intel: test-packages $(MPICH)/has-test $(INTEL)/ready
	MPISTREAM_TEST_INTEL=1 pytest $(LANES) tests/conformance $(PYTEST_ARGS)

clean:
	rm -rf build dist $(MPICH) $(OPENMPI) $(INTEL)

test-packages:
	PYTHON=$(PYTHON) .ci/system-packages test

sanitized:
	-PYTHONPATH=tests $(PYTHON) -P -m harness.sanitized

doubles:
	$(MAKE) --silent -C tests/cxi_model OUT=$(CURDIR)/build/cxi_model
	$(MAKE) --silent -C tests/gpu_double OUT=$(CURDIR)/build/gpu_double

$(MPICH)/created:
	PYTHON=$(PYTHON) .ci/system-packages
	$(PYTHON) -m venv $(MPICH)
	$(PIP) $(INSTALL) 'pip>=25.1'
	touch $@

# One pip at a time.
$(MPICH)/has-%: $(MPICH)/created pyproject.toml
	flock $< $(PIP) $(INSTALL) --group $*
	touch $@

build/installed: $(MPICH)/has-build $(SOURCES)
	rm -f $(WHEEL)
	$(PIP) wheel . --no-deps --no-build-isolation --wheel-dir $(dir $(WHEEL)) \
		--config-settings build-dir=build/wheel --config-settings setup-args=-Dwerror=$(WERROR)
	$(PIP) $(INSTALL) --force-reinstall --no-deps $(WHEEL)
	$(PIP) $(INSTALL) "$$(ls $(WHEEL))[mpich]"
	touch $@

# Only for the compiler's flags.
build/tidy/build.ninja: build/installed
	meson setup --reconfigure $(@D) -Dpython=disabled >$(@D).log || { cat $(@D).log; false; }

# Otherwise every rank of the first test to need these would compile them, against its time limit.
$(MPICH)/imported: $(MPICH)/has-test build/installed
	python -c 'import matplotlib.pyplot, numba, torch._dynamo; numba.njit(lambda: 0)()'
	touch $@

site_packages = $$($(1)/bin/python -c 'import site; print(site.getsitepackages()[0])')

# Intel's headers and compiler wrappers, for the C benchmarks, are a package of their own.
$(CURDIR)/.venv-%/ready: build/installed
	$(MPICH)/bin/python -m venv --without-pip $(@D)
	echo $(call site_packages,$(MPICH)) > $(call site_packages,$(@D))/borrowed.pth
	rm -rf $(call site_packages,$(@D))/mpistream
	$(PIP) --python $(@D) $(INSTALL) --ignore-installed --no-deps $(WHEEL)
	$(PIP) --python $(@D) $(INSTALL) "$$(ls $(WHEEL))[$*]" $(if $(filter intel,$*),impi-devel)
	touch $@

.PRECIOUS: $(MPICH)/has-%
