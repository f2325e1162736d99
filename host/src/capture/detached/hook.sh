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

refuse() {
    echo "$1"
    exit 1
}

# Prints which init the program $1 is, if it is one that we know.
kind_of() {
    case $(readlink -f "$1") in
    */systemd | */'systemd (deleted)') echo systemd ;;
    *) if grep -qs INIT_VERSION=sysvinit "$1"; then
        echo sysvinit
    elif grep -qs 'BusyBox v[0-9]' "$1"; then
        echo BusyBox
    fi ;;
    esac
}

# Sets `way` to how the hook is added. Other inits read these files too, but by rules of their own.
check() {
    ! [ -e /sbin/procd ] && ! grep -qs '^[^#]*rcS[[:space:]]\{1,\}S[[:space:]]\{1,\}boot' /etc/inittab ||
        refuse "its init is OpenWrt's procd, which would run the hook in place of its own start-up"
    kind=$(kind_of /proc/1/exe)
    # BusyBox is also the shell of an init that is a script.
    name=$(tr '\0' '\n' </proc/1/cmdline | head -n 1)
    case $kind:${name##*/} in
    systemd:* | sysvinit:* | BusyBox:init | BusyBox:linuxrc) ;;
    *) refuse "its init, $name, is none of systemd, sysvinit and BusyBox's init" ;;
    esac
    [ ! -e /sbin/init ] || [ "$(kind_of /sbin/init)" = "$kind" ] ||
        refuse "$kind runs now, but /sbin/init is another program"
    way=$kind
    if [ "$kind" = sysvinit ]; then
        [ -s /etc/inittab ] || refuse "sysvinit has no /etc/inittab"
    elif [ "$kind" = BusyBox ] && ! { [ -e /etc/inittab ] && grep -q /etc/inittab /proc/1/exe; }; then
        way=rcS
        shell='^#! *[^ ]*/\(env \|busybox \)\{0,1\}\(a\|ba\|da\|hu\|k\|mk\)\{0,1\}sh\( -[a-z]*\)\{0,1\} *$'
        head -n 1 /etc/init.d/rcS 2>/dev/null | grep -q "$shell" ||
            refuse "BusyBox's init has no inittab, and /etc/init.d/rcS is not a shell script"
    fi
}

without_hook() {
    sed "\\|$folder|d" "$1"
}

# Replaces the file $1 with what the command after it makes of it. The new one is checked and
# synced before it takes the name, so that a full disk or a power cut leaves one of the two whole.
rewrite() {
    old=$(readlink -f "$1")
    new=$old.stackwire
    shift
    cp -p "$old" "$new" && "$@" "$old" >"$new" && [ "$(without_hook "$new")" = "$(without_hook "$old")" ] &&
        sync && mv "$new" "$old" && sync && return
    rm -f "$new"
    return 1
}

# Prints the file $3 with the line $1 after its first $2 lines.
with_line() {
    [ "$2" = 0 ] || head -n "$2" "$3"
    echo "$1" && sed -n "$(($2 + 1)),\$p" "$3"
}

insert() {
    rewrite "$1" with_line "$2" "$3" && grep -q $folder "$1" || fail "cannot change $1"
    echo "Added a line to $1"
}

add_unit() {
    [ -d $wants ] || { mkdir $wants && : >$folder/made-wants; }
    cat >$unit <<END && sync && ln -s $unit $wants/ || fail "cannot write $unit"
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
    check
    mkdir -p $folder/ram && chmod 700 $folder || fail "/etc cannot be written. Mount it read-write first."
    cp /proc/$PPID/exe $folder/agent && cp settings start hook orders $folder/ || fail "/etc has no room"
    printf 'Wrote %s\n' $folder/agent $folder/hook $folder/orders $folder/settings $folder/start
    sync
    case $way in
    systemd) add_unit ;;
    sysvinit) insert /etc/inittab "swb::sysinit:$run" 0 ;;
    BusyBox) insert /etc/inittab "::sysinit:$run" 0 ;;
    rcS) insert /etc/init.d/rcS "$run" 1 ;;
    esac
    case $(grep ' / ' /proc/mounts | tail -n 1) in
    *' rootfs '* | *' tmpfs '* | *' ramfs '*) echo "The root is in RAM, so a reboot may lose these files." ;;
    esac
    sync
}

remove() {
    for file in /etc/inittab /etc/init.d/rcS; do
        ! grep -qs $folder $file || rewrite $file without_hook || return
        rm -f "$(readlink -f $file || echo $file).stackwire"
    done
    rm -f $unit $wants/stackwire-boot.service || return
    [ ! -e $folder/made-wants ] || rmdir $wants
    for file in orders agent settings start hook made-wants; do
        rm -f $folder/$file || return
    done
    sync
}

# Copies the spool into the folder $1, if its file system is mounted on $2 as it was when armed.
store() {
    sed 's/\\040/ /g' /proc/mounts | grep -qF " $2 " || return
    made=0 above=$1
    until [ -d "$above/" ]; do made=$((made + 1)) above=${above%/*}; done
    if mkdir -p "$1" && mkdir -m 700 "$1/stackwire-spool"; then
        echo $made >"$1/stackwire-spool/made" && cp "$spool"/* "$1/stackwire-spool/" && sync &&
            printf %s "$1/stackwire-spool" >"$spool/store" && return
        rm -rf "$1/stackwire-spool"
    fi
    below=$1
    while [ "$below" != "$above" ]; do
        rmdir "$below"
        below=${below%/*}
    done
}

# Once the root can be written. A store is mounted too late to record into, so it gets a copy.
retire() {
    echo stackwire-hook >/proc/$$/comm
    tries=0
    until remove 2>&- || [ $((tries += 1)) = 300 ]; do sleep 2; done
    spool=$folder/ram/spool
    while [ -n "$1" ] && [ -d $spool ]; do
        if [ -e $spool/end ]; then
            store "$1" "$2"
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
check) check ;;
add) add ;;
retire) retire "$2" "$3" ;;
purge) purge ;;
esac
