#!/usr/bin/env bash
# Installs what the named parts need: daemon, trainer, clip, tools, rig, peer.
# Downloads are kept in the user's cache folder, and linked into .deps/.
set -euo pipefail
cd "$(dirname "$0")/.."

cache="${XDG_CACHE_HOME:-$HOME/.cache}/hiproto-edge"
mkdir -p "$cache" .deps

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

update_package_lists() {
    [ -n "${lists_updated:-}" ] || as_root apt-get update -qq
    lists_updated=yes
}

packages() {
    if ! command -v apt-get >/dev/null; then
        echo "not a Debian or Ubuntu system; make sure it has what these provide: $*" >&2
        return
    fi
    local missing=()
    for package in "$@"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "installing ${missing[*]}" >&2
    update_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# once NAME COMMAND...: fills the cache's folder NAME, unless that same command has done so already.
once() {
    local folder="$cache/$1"
    shift
    [ "$(cat "$folder/.made-by" 2>/dev/null)" != "$*" ] || return 0
    echo "setting up $folder" >&2
    rm -rf "$folder"
    mkdir -p "$folder"
    "$1" "$folder" "${@:2}"
    echo "$*" >"$folder/.made-by"
}

python_environment() {
    packages python3 python3-venv
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --no-compile "${@:2}"
}

# Only the wheel's C library is used.
wheel() {
    python_environment "$1/installer" --no-deps --target "$1" "$2"
    rm -rf "$1/installer"
}

# unpack FOLDER PACKAGE PATTERN...: takes files from a Debian package without installing it.
unpack() {
    update_package_lists
    (cd "$1" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$2")
    dpkg-deb --fsys-tarfile "$1"/*.deb | tar -x -C "$1" --wildcards "${@:3}"
    rm "$1"/*.deb
}

kernel() {
    update_package_lists
    local image
    image=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
    unpack "$1" "$image" './boot/vmlinuz-*' '*/lib/modules/*'
}

# The peer shares the trainer's torch rather than download another 4 GB.
peer_environment() {
    python3 -m venv "$1"
    echo "$cache"/torch/lib/python3*/site-packages >"$(echo "$1"/lib/python3*/site-packages)/torch.pth"
    python_environment "$@"
}

runtime() {
    command -v cargo >/dev/null || { echo "Rust 1.92 or later is needed: https://rustup.rs" >&2; exit 1; }
    packages build-essential pkg-config ca-certificates
    once onnxruntime-cpu wheel 'onnxruntime>=1.19,<1.33'
}

torch() {
    once torch python_environment torch==2.11.0
    ln -sfn "$cache"/torch/lib/python3*/site-packages/torch .deps/libtorch
}

for part in "$@"; do
    case "$part" in
    daemon)
        runtime
        packages libclang-dev libgstreamer1.0-dev libgstreamer-plugins-base1.0-dev libgstrtspserver-1.0-dev \
            gstreamer1.0-plugins-{base,good,bad,ugly} gstreamer1.0-libav
        ;;
    trainer)
        runtime
        torch
        ;;
    clip)
        once clip unpack opencv-doc '*/vtest.avi'
        ln -sfn "$cache/clip/usr/share/doc/opencv-doc/examples/data/vtest.avi" .deps/sample.avi
        ;;
    tools)
        packages ffmpeg imagemagick
        once tools python_environment 'ruff==0.17.*' 'mypy==2.5.*' 'pycocotools==2.0.*' onnx
        ln -sfn "$cache/tools" .deps/tools
        ;;
    rig)
        # The camera test exists only there.
        [ "$(uname -m)" = x86_64 ] || continue
        packages qemu-system-x86 busybox-static cpio kmod xz-utils v4l-utils
        once kernel kernel
        ln -sfn "$cache/kernel" .deps/kernel
        ;;
    peer)
        packages ffmpeg libgl1
        torch
        once peer peer_environment torch==2.11.0 torchvision==0.26.0 'ultralytics==8.4.*' onnx onnxslim onnxruntime openvino nncf
        ln -sfn "$cache/peer" .deps/peer
        ;;
    *)
        echo "unknown part: $part" >&2
        exit 2
        ;;
    esac
done
