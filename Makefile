# `make run` and `make test` each install the system packages that they lack.

PREFIX ?= /usr/local
SECONDS ?= 1800
SECONDS_EACH ?= 120
BUILD = $(or $(CARGO_TARGET_DIR),target)
RELEASE = $(BUILD)/release
NEW_OPENBLAS = 'libopenblas=0.3.34=*pthreads*' 'libblas=*=*openblas' numpy
CUDA_TOOLKIT = cuda-version=13.0 cuda-nvrtc cuda-nvcc-tools cuda-driver-dev_linux-64
PYTHON_TOOLS = $$($(CURDIR)/scripts/python-env tools)/bin
PYTHON = $(PYTHON_TOOLS)/python
LIBRARIES = -p neardag-capi -p neardag-lapack -p neardag-scalapack

.PHONY: run test install test-numa test-cuda test-new-ucx test-cluster test-arm test-languages test-drop-in test-python test-api test-released test-packages soak fuzz check bench bench-python wheel bundle test-bundle

run:
	scripts/need build openblas
	cargo build --locked --release -p neardag-cli
	cargo run --locked --release --quiet -p neardag-cli -- topo
	cargo run --locked --release --quiet -p neardag-cli -- solve

test:
	scripts/need build openblas ranks browser
	scripts/need opencl languages drop-in || echo 'The tests that need those will be skipped.'
	cargo test --locked --workspace
	$(MAKE) test-numa

# DESTDIR stages the files for a package.
install:
	scripts/need build
	cargo build --locked --release -p neardag-cli $(LIBRARIES)
	scripts/install "$(RELEASE)/neardag" "$(RELEASE)" "$(DESTDIR)$(PREFIX)"

# Placement, checked against a real kernel on an emulated machine with several zones.
test-numa:
	scripts/test-numa

# Every CUDA kernel through NVIDIA's own compiler and assembler, and the refusal of its stub. It needs no GPU.
test-cuda:
	scripts/need build openblas languages
	NEARDAG_TEST_TOOLKIT=$$(scripts/conda-prefix cuda $(CUDA_TOOLKIT)) cargo test --locked --workspace --test device -- --ignored nvidias_

# The tests of many ranks again, on a recent UCX.
test-new-ucx:
	scripts/test-new-ucx $(PARTS)

# Slurm, Open MPI 4 and 5, MPICH, Soft-RoCE, hwloc 2.4 and 200 killed jobs. PARTS=quick runs a little of each.
test-cluster:
	scripts/test-cluster $(PARTS)

# The runtime and the NEON kernels under qemu-user. PARTS=quick runs the runtime's unit tests.
test-arm:
	scripts/test-arm $(PARTS)

# Every example in C, C++ and Fortran, from GCC and Clang, under valgrind and both sanitizers.
test-languages:
	scripts/need build ranks languages clang
	cargo test --locked --workspace --test installed -- --ignored --skip drop_in::

# All of LAPACK's and ScaLAPACK's own tests of the drop-in libraries; NumPy on them; and MKL as the kernels.
test-drop-in:
	scripts/need build ranks drop-in
	scripts/conda-prefix mkl mkl
	scripts/conda-prefix openblas $(NEW_OPENBLAS)
	cargo test --locked --workspace --test installed -- --ignored drop_in::

# pytest on the wheel, with ordinary and free-threaded Python; and an install from a git URL. PARTS=quick runs the first.
test-python:
	scripts/need build ranks python
	scripts/test-python $(PARTS)

test-api:
	scripts/need build
	scripts/test-api

# Release 0.1's examples and tests, against today's crates. PARTS=quick only builds the long tests.
test-released:
	scripts/need build openblas ranks browser opencl languages
	scripts/test-released $(PARTS)

# Builds outside the checkout, from a git URL and from the packaged crates.
test-packages:
	scripts/need build
	scripts/test-packages

soak:
	scripts/need build ranks
	NEARDAG_SOAK_SECONDS=$(SECONDS) cargo test --locked --workspace --test soak -- --test-threads=4

# Every parser under libFuzzer, or the PARSERS that are named.
fuzz:
	scripts/need build
	scripts/fuzz $(SECONDS_EACH) $(PARSERS)

check:
	scripts/need build lint python
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps
	tsc --noEmit --allowJs --checkJs --strict --target es2021 --lib es2021,dom lab/src/report/script/*.js
	shellcheck .ci/run scripts/* benches/bundle/measure
	$(PYTHON_TOOLS)/ruff format --no-cache --check python
	$(PYTHON_TOOLS)/ruff check --no-cache .
	cd python && $(PYTHON_TOOLS)/mypy --cache-dir "$(abspath $(BUILD))/mypy" neardag benches

# BENCH='metg --rounds 3' chooses parts and options; see `BENCH=--help`.
bench:
	scripts/need build openblas opencl ranks peers
	cargo build --locked --release -p neardag-benches $(LIBRARIES)
	scripts/conda-prefix mkl mkl
	scripts/conda-prefix openblas $(NEW_OPENBLAS)
	$(MAKE) -C benches/peers
	scripts/build-task-costs "$(BUILD)/peers"
	$(RELEASE)/neardag-benches $(BENCH)

# The Python package with hwloc inside, in target/wheels, for the interpreter PYTHON.
wheel:
	scripts/need build python
	PATH=$(PYTHON_TOOLS):$$PATH maturin build --release --manifest-path python/Cargo.toml --interpreter $(PYTHON) --out "$(BUILD)/wheels"

# Python's tasks beside Dask's, with ordinary and free-threaded Python.
bench-python:
	set -e; for kind in tools free-threaded; do \
		python=$$(scripts/python-env $$kind)/bin/python; \
		$(MAKE) wheel PYTHON=$$python; \
		$$python -m pip install --quiet --disable-pip-version-check --root-user-action ignore --upgrade --no-deps --no-index --find-links "$(BUILD)/wheels" --target "$(BUILD)/site-$$kind" neardag; \
		PYTHONPATH="$(BUILD)/site-$$kind" $$python python/benches/stencil.py; \
	done

# A folder that measures any x86-64 Linux machine; see docs/bundle.md.
bundle:
	scripts/need build bundle
	cargo build --locked --release -p neardag-cli -p neardag-benches
	scripts/bundle "$(RELEASE)" "$$(scripts/test-program device --release -p neardag-tests)" "$(BUILD)/bundle" 70
	tar -C "$(BUILD)" -czf "$(BUILD)/bundle.tar.gz" bundle

# Naming a test gives the dependencies the features that `make test` has built them with.
test-bundle:
	scripts/need build bundle opencl openblas
	cargo build --locked --workspace --bins --test machine
	scripts/bundle "$(BUILD)/debug" "$$(scripts/test-program device --workspace)" "$(BUILD)/debug/bundle"
	$(MAKE) --silent -C tests/cuda-double OUT="$(abspath $(BUILD))/tmp/cuda-double"
	scripts/test-bundle "$(BUILD)/debug/bundle" "$(BUILD)/tmp/cuda-double"
