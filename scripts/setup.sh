#!/usr/bin/env bash
# Installs what the named parts need: daemon, trainer, clip, tools, servers, rig, ip-camera, arm64, peer.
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
    python_environment "$1/installer" --no-deps --target "$1" "${@:2}"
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

# Unpacked, as installing them would start them as services.
servers() {
    unpack "$1" nginx ./usr/sbin/nginx
    unpack "$1" mosquitto ./usr/sbin/mosquitto
    unpack "$1" prometheus ./usr/bin/promtool
}

# A disk with the least of Debian, and the named packages.
debian_disk() {
    as_root mmdebstrap --quiet --variant=minbase --include="$2" bookworm "$1/root"
    as_root /sbin/mke2fs -q -t ext4 -d "$1/root" "$1/disk" 2G
    as_root rm -rf --one-file-system "$1/root"
    as_root chown "$(id -u)" "$1/disk"
}

conda_forge() {
    command -v micromamba >/dev/null || { echo "micromamba is needed: https://mamba.readthedocs.io" >&2; exit 1; }
    rmdir "$1"
    micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# Arm's packages with all that they depend on, fetched without telling this system about Arm.
arm64_libraries() {
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
        -o Dir::State="$1/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$1/apt" -o Debug::NoLocking=1)
    mkdir -p "$1"/apt/{lists,archives}/partial "$1/link"
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends "${@:2}"
    for package in "$1"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$1"; done
    rm -rf "$1/apt"
    for library in "$1"/usr/lib/aarch64-linux-gnu/lib{gst,glib,gobject,gio}*.so.0; do
        ln -s "$library" "$1/link/$(basename "$library" .0)"
    done
}

# The peer shares the trainer's torch rather than download another 4 GB.
peer_environment() {
    python3 -m venv "$1"
    echo "$cache"/torch/lib/python3*/site-packages >"$(echo "$1"/lib/python3*/site-packages)/torch.pth"
    python_environment "$@"
}

runtime() {
    command -v cargo >/dev/null || { echo "Rust 1.92 or later is needed: https://rustup.rs" >&2; exit 1; }
    packages build-essential cmake nasm pkg-config ca-certificates
    once onnxruntime-cpu wheel 'onnxruntime>=1.19,<1.33'
    ln -sfn "$cache/onnxruntime-cpu/onnxruntime" .deps/onnxruntime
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
        packages ffmpeg imagemagick gstreamer1.0-tools chromium chromium-driver minisign openssl
        once tools python_environment 'ruff==0.17.*' 'mypy==2.5.*' 'pycocotools==2.0.*' onnx jsonschema
        ln -sfn "$cache/tools" .deps/tools
        ;;
    servers)
        packages mosquitto-clients libdlt2 libwebsockets17 libwrap0
        once servers servers
        ln -sfn "$cache/servers/usr" .deps/servers
        ;;
    ip-camera)
        once mediamtx conda_forge mediamtx
        ln -sfn "$cache/mediamtx/bin/mediamtx" .deps/mediamtx
        ;;
    arm64)
        packages qemu-user
        once cross-tools conda_forge rust=1.94 rust-std-aarch64-unknown-linux-gnu=1.94 gcc_impl_linux-aarch64 sysroot_linux-aarch64=2.28
        once arm64-root arm64_libraries libgstrtspserver-1.0-0 libstdc++6
        # Later ones want an Arm /proc/cpuinfo, and so could not be tested under qemu-user.
        once arm64-onnxruntime wheel 'onnxruntime==1.20.*' --only-binary :all: --python-version 3.11 --platform manylinux_2_28_aarch64
        mkdir -p .deps/arm64
        ln -sfn "$cache/cross-tools" .deps/arm64/toolchain
        ln -sfn "$cache/arm64-root" .deps/arm64/root
        ln -sfn "$cache/arm64-onnxruntime/onnxruntime" .deps/arm64/onnxruntime
        ;;
    rig)
        # The virtual machine's tests exist only there.
        [ "$(uname -m)" = x86_64 ] || continue
        packages qemu-system-x86 busybox-static cpio kmod xz-utils v4l-utils mmdebstrap e2fsprogs
        once kernel kernel
        ln -sfn "$cache/kernel" .deps/kernel
        # The package's own dependencies, so that one that is missing from its list shows.
        once debian debian_disk "systemd,udev,$(sed -n 's/^Depends: libc6 ([^)]*), //p' systemd/debian/control | tr -d ' ')"
        ln -sfn "$cache/debian/disk" .deps/debian.disk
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
