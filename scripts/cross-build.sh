#!/usr/bin/env bash
# Builds the daemon for arm64 against glibc 2.28. Debian's own cross linker needs 2.34, which is
# too new for JetPack 5.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$(realpath .deps/arm64/toolchain)

export PATH="$tools/bin:$PATH"
export CC_aarch64_unknown_linux_gnu=aarch64-conda-linux-gnu-gcc AR_aarch64_unknown_linux_gnu=aarch64-conda-linux-gnu-ar
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$CC_aarch64_unknown_linux_gnu
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
export BINDGEN_EXTRA_CLANG_ARGS="--sysroot=$tools/aarch64-conda-linux-gnu/sysroot"
# This machine's pkg-config names GStreamer's libraries, and the linker finds them in `link`.
export PKG_CONFIG_ALLOW_CROSS=1
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS="-L $(realpath .deps/arm64/root)/link -C link-arg=-Wl,--allow-shlib-undefined"
cargo build --release --locked -p hiproto-edge --target aarch64-unknown-linux-gnu --target-dir target/cross
