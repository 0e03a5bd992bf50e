# `make run` and `make test` each install the system packages that they lack.

.PHONY: run test test-numa test-new-ucx check bench

run:
	scripts/need build openblas
	cargo build --locked --release -p neardag-cli
	cargo run --locked --release --quiet -p neardag-cli -- topo
	cargo run --locked --release --quiet -p neardag-cli -- solve

test:
	scripts/need build openblas opencl ranks browser
	cargo test --locked --workspace
	$(MAKE) test-numa

# Placement, checked against a real kernel on an emulated machine with several zones.
test-numa:
	scripts/test-numa

# The tests of many ranks again, on a recent UCX.
test-new-ucx:
	scripts/test-new-ucx

check:
	scripts/need build lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps
	tsc --noEmit --allowJs --checkJs --strict --target es2020 lab/src/report/timeline.js
	shellcheck .ci/run scripts/*

# BENCH='metg --rounds 3' chooses parts and options; see `BENCH=--help`.
bench:
	scripts/need build openblas opencl ranks peers
	$(MAKE) -C benches/peers
	cargo run --locked --release -p neardag-benches -- $(BENCH)
