#!/bin/sh
# The first process of a guest that runs one program, with the console as its input and output.
export PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin HOME=/root
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc
{
    mount -t sysfs sysfs /sys
    mount -t devtmpfs devtmpfs /dev
    mkdir -p /dev/pts /dev/shm
    mount -t devpts devpts /dev/pts
    mount -t tmpfs tmpfs /dev/shm
    mount -t tmpfs tmpfs /tmp
    mount -t debugfs debugfs /sys/kernel/debug
    mount -t tracefs tracefs /sys/kernel/tracing
    ifconfig lo up || ip link set lo up
    # The kernel's messages would land among the program's bytes. A panic is still printed.
    echo 1 >/proc/sys/kernel/printk
} 2>/stackwire/messages
if cd /stackwire/job && stty raw -echo -iexten; then
    echo stackwire-guest-ready
    # The host connects only now, and must not miss the agent's first bytes.
    read -r _
    /stackwire/agent
else
    echo "stackwire needs sh, mkdir, mount and stty in the root file system"
fi
