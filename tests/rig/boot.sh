#!/usr/bin/env bash
# boot.sh FOLDER SCRIPT: runs SCRIPT as root in a virtual machine that has the kernel's vivid camera
# driver. The machine sees this one's files read-only, and FOLDER, where SCRIPT starts, writable.
# If FOLDER has an ext4 image `disk`, that is mounted at /disk; if that holds a system, it is booted.
set -euo pipefail
rig=$(dirname "$(realpath "$0")")
kernel=$(realpath "$rig/../../.deps/kernel")
folder=$(realpath "$1")
initramfs="$folder/initramfs"

[ -e "$kernel/lib" ] || ln -s usr/lib "$kernel/lib"
version=$(basename "$kernel"/lib/modules/*)
export PATH="$PATH:/usr/sbin:/sbin"
[ -e "$kernel/lib/modules/$version/modules.dep" ] || depmod --basedir "$kernel" "$version"

mkdir -p "$initramfs"/{bin,modules}
cp /bin/busybox "$initramfs/bin/"
cp "$rig/init" "$initramfs/"
modprobe --dirname "$kernel" --set-version "$version" --show-depends --all virtio_pci 9pnet_virtio 9p overlay vivid virtio_blk crc32c_generic ext4 |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
    while read -r module; do
        xz --decompress --force --stdout "$module" >"$initramfs/modules/$(basename "$module" .xz)"
        basename "$module" .xz
    done >"$initramfs/load-order"
cat "$rig/common.sh" "$2" >"$folder/script.sh"
rm -f "$folder/exit-status"
disk=()
[ ! -e "$folder/disk" ] || disk=(-drive "file=${folder//,/,,}/disk,format=raw,if=virtio")
(cd "$initramfs" && find . | cpio --quiet -o -H newc) >"$folder/initramfs.cpio"

# Software emulation, so that it also runs where KVM is absent or nested. A processor without
# AVX is the quicker one to emulate, and with two of them the guest's kernel can hang.
timeout 3000 qemu-system-x86_64 -accel tcg -cpu Nehalem -m 1024 -nodefaults -display none -serial stdio -no-reboot "${disk[@]}" \
    -kernel "$kernel/boot/vmlinuz-$version" -initrd "$folder/initramfs.cpio" -append 'console=ttyS0 loglevel=3 panic=-1 mitigations=off systemd.show_status=0' \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -virtfs "local,path=${folder//,/,,},mount_tag=work,security_model=none" </dev/null
[ "$(cat "$folder/exit-status")" = 0 ]
