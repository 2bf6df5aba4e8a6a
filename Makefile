# Every target installs what it needs; see scripts/setup.sh.
SETUP := scripts/setup.sh
CAMERA ?= $(if $(wildcard /dev/video0),/dev/video0,.deps/sample.avi)

.PHONY: run build test lint bench bench-training daemon trainer

run: daemon
	@$(SETUP) clip
	target/release/hiproto-edge --camera '$(CAMERA)' --loop $(ARGS)

build: daemon trainer

# One package at a time: building the workspace at once would link GStreamer into the trainer.
daemon:
	@$(SETUP) daemon
	cargo build --release --locked -p hiproto-edge

trainer:
	@$(SETUP) trainer
	cargo build --release --locked -p hiproto-export

test: build
	@$(SETUP) clip tools rig
	cargo test --release --locked -p hiproto-edge
	cargo test --release --locked -p hiproto-export

lint:
	@$(SETUP) daemon trainer tools
	cargo fmt --all --check
	cargo clippy --release --locked --all-targets -p hiproto-edge -- -D warnings
	cargo clippy --release --locked --all-targets -p hiproto-export -- -D warnings
	.deps/tools/bin/ruff check
	.deps/tools/bin/ruff format --check
	.deps/tools/bin/mypy

bench: daemon
	@$(SETUP) clip peer
	.deps/peer/bin/python bench/compare.py $(if $(CLIP),--clip '$(CLIP)') $(ARGS)

bench-training: trainer
	@$(SETUP) peer
	.deps/peer/bin/python bench/training.py '$(or $(DATA),$(error give DATA=path/to/data.yaml))' $(ARGS)
