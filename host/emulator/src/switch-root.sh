#!/bin/sh
# Debian's kernel has its disk drivers as modules, so it reaches a disk through an initramfs.
/bin/busybox --install -s /bin
mount -t devtmpfs devtmpfs /dev
for module in /modules/*.ko; do
    insmod "$module"
done
until [ -b /dev/vda ] || [ -b /dev/mmcblk0 ]; do
    sleep 0.1
done
mkdir /disk
mount -t ext4 /dev/vda /disk 2>/dev/null || mount -t ext4 /dev/mmcblk0 /disk || exit
exec switch_root /disk /stackwire/init
