#!/bin/sh
# Written by `stackwire record --next-boot`. It starts one capture, and then removes itself.
# Whatever fails here, the boot goes on. `stackwire collect TARGET --discard` removes it sooner.
PATH=/usr/sbin:/usr/bin:/sbin:/bin
folder=/etc/stackwire-boot
size='' store='' mount='' kernel=''
[ -e $folder/orders ] || exit 0
# shellcheck source=/dev/null
. $folder/settings
trap '' HUP
[ -e /proc/self ] || mount -n -t proc proc /proc
cd /

# The root may still be read-only, and /tmp is yet to be mounted over.
mount -n -t tmpfs -o "mode=700,size=$size" stackwire $folder/ram || exit 0
log=$folder/ram/log
exec 2>>$log
if [ "$(uname -rv)" != "$kernel" ]; then
    echo "another kernel has booted than the one that it was armed for" >>$log
elif cp $folder/agent $folder/ram/agent; then
    $folder/ram/agent <$folder/orders >>$log &
    agent=$!
    { sleep 10 && [ -e /proc/$agent ] && kill -9 $agent; } >>$log &
    wait $agent
    kill $!
fi
cp $folder/hook $folder/ram/stackwire-hook
sh $folder/ram/stackwire-hook retire "$store" "$mount" >>$log &
exit 0
