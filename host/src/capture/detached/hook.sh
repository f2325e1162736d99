#!/bin/sh
# Written by `stackwire record --next-boot`: has init run `start`, and undoes that.
# `fail` is meant to follow a failure of any command before it.
# shellcheck disable=SC2015
PATH=/usr/sbin:/usr/bin:/sbin:/bin
folder=/etc/stackwire-boot
run="/bin/sh $folder/start"
unit=/etc/systemd/system/stackwire-boot.service
wants=/etc/systemd/system/sysinit.target.wants

fail() {
    echo "$1"
    remove && rm -rf $folder
    exit 1
}

# Adds line $2 to the file $1, before line number $3.
insert() {
    sed -i "$3i\\
$2" "$(readlink -f "$1")" && grep -q $folder "$1" || fail "cannot change $1"
    echo "Added a line to $1"
}

add_unit() {
    [ -d $wants ] || { mkdir $wants && : >$folder/made-wants; }
    cat >$unit <<END && ln -s $unit $wants/ || fail "cannot write $unit"
[Unit]
Description=Record this boot for stackwire, once
DefaultDependencies=no
Before=systemd-journald.service local-fs-pre.target sysinit.target

[Service]
Type=oneshot
RemainAfterExit=yes
TimeoutStartSec=20
ExecStart=-$run
END
    printf 'Wrote %s\n' $unit $wants/stackwire-boot.service
}

add() {
    mkdir -p $folder/ram && chmod 700 $folder || fail "/etc cannot be written. Mount it read-write first."
    cp /proc/$PPID/exe $folder/agent && cp settings start hook orders $folder/ || fail "/etc has no room"
    printf 'Wrote %s\n' $folder/agent $folder/hook $folder/orders $folder/settings $folder/start
    init=$(readlink -f /sbin/init)
    if [ -d /run/systemd/system ] || [ "${init##*/}" = systemd ]; then
        add_unit
    elif [ "${init##*/}" = busybox ] || grep -qs '^::' /etc/inittab; then
        if [ -s /etc/inittab ]; then
            insert /etc/inittab "::sysinit:$run" 1
        else
            insert /etc/init.d/rcS "$run" 2
        fi
    elif [ -s /etc/inittab ]; then
        insert /etc/inittab "swb::sysinit:$run" 1
    else
        fail "its init is none of systemd, SysV and BusyBox"
    fi
    case $(grep ' / ' /proc/mounts | tail -n 1) in
    *' rootfs '* | *' tmpfs '* | *' ramfs '*) echo "The root is in RAM, so a reboot may lose these files." ;;
    esac
    sync
}

remove() {
    for file in /etc/inittab /etc/init.d/rcS; do
        ! grep -qs $folder $file || sed -i "\\|$folder|d" "$(readlink -f $file)" || return
    done
    rm -f $unit $wants/stackwire-boot.service || return
    [ ! -e $folder/made-wants ] || rmdir $wants
    for file in orders agent settings start hook made-wants; do
        rm -f $folder/$file || return
    done
    sync
}

# Once the root can be written. A store is mounted too late to record into, so it gets a copy.
retire() {
    echo stackwire-hook >/proc/$$/comm
    tries=0
    until remove 2>&- || [ $((tries += 1)) = 300 ]; do sleep 2; done
    spool=$folder/ram/spool
    while [ -n "$1" ] && [ -d $spool ]; do
        if [ -e $spool/end ]; then
            mkdir -p "$1" && mkdir -m 700 "$1/stackwire-spool" && cp $spool/* "$1/stackwire-spool/" &&
                sync && printf %s "$1/stackwire-spool" >$spool/store
            break
        fi
        sleep 2
    done
}

purge() {
    ! grep -q " $folder/ram " /proc/mounts || umount -l $folder/ram
    remove && rm -rf $folder && sync
}

case $1 in
add) add ;;
retire) retire "$2" ;;
purge) purge ;;
esac
