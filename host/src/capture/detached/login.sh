#!/bin/sh
# Lets a detached agent outlive its login under systemd, and undoes that.
#   leave PID UID   Prints `lingers` if it has turned lingering on, `session` if PID stays in a
#                   session of logind's, or else why PID cannot outlive the login.
#   undo UID
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin
# Lingering outlasts a reboot and a spool in RAM does not, so this says that it is ours.
marker=$HOME/.stackwire-lingers

cgroup() {
    # The named hierarchy is systemd's own wherever there is one.
    line=$(grep :name=systemd: "/proc/$pid/cgroup" || grep ^0:: "/proc/$pid/cgroup")
    echo "${line#*:*:}"
}

within_10_s() {
    for _ in 1 2 3 4 5 6 7 8 9 10; do
        "$@" && return
        sleep 1
    done
    return 1
}

is_in_scope() {
    case $(cgroup) in */"$scope") ;; *) false ;; esac
}

# systemd removes the scope when its last process exits.
enter_scope() {
    busctl "$1" call org.freedesktop.systemd1 /org/freedesktop/systemd1 \
        org.freedesktop.systemd1.Manager StartTransientUnit 'ssa(sv)a(sa(sv))' "$scope" fail 2 \
        Description s 'Detached capture of stackwire' PIDs au 1 "$pid" 0 && within_10_s is_in_scope
}

# Without D-Bus. The root of the hierarchy belongs to no unit that is ever stopped.
enter_root_cgroup() {
    for top in /sys/fs/cgroup /sys/fs/cgroup/unified /sys/fs/cgroup/systemd; do
        [ ! -e $top/cgroup.procs ] || echo "$pid" >$top/cgroup.procs
    done
    [ "$(cgroup)" = / ]
}

# Without a session bus: beside the user's manager.
join_manager() {
    busctl call org.freedesktop.systemd1 /org/freedesktop/systemd1 \
        org.freedesktop.systemd1.Manager AttachProcessesToUnit ssau "$manager" /init.scope 1 "$pid"
}

logind() {
    busctl get-property org.freedesktop.login1 /org/freedesktop/login1 \
        org.freedesktop.login1.Manager "$1"
}

logind_kills() {
    case $(logind KillExcludeUsers) in *"\"$user\""*) return 1 ;; esac
    case $(logind KillOnlyUsers) in
    *"\"$user\""*) ;;
    *\"*) false ;;
    *) [ "$(logind KillUserProcesses)" != 'b false' ] ;;
    esac
}

unit_kills() {
    case $(systemctl show -p KillMode "$1") in *=process | *=none) false ;; esac
}

# Prints what would end the agent with its login, if anything.
threat() {
    path=$(cgroup)
    unit=${path##*.slice/}
    unit=${unit%%/*}
    case $path in
    */"$manager"/*) echo "$manager stops with it" ;;
    */session-*.scope*) ! logind_kills || echo "logind has KillUserProcesses=yes" ;;
    # An instance serves one connection or one terminal. A plain service outlives its logins.
    *@*.service*) ! unit_kills "$unit" || echo "$unit kills its processes when it stops" ;;
    esac
}

refuse() {
    undo
    echo "$why, and $1" >&3
    exit 1
}

leave() {
    why=$(threat)
    if [ "$uid" = 0 ]; then
        enter_scope --system || enter_root_cgroup || [ -z "$why" ] ||
            refuse "the agent cannot leave its cgroup"
    elif [ -z "$why" ]; then
        case $(cgroup) in */session-*.scope*) echo session >&3 ;; esac
    else
        if [ ! -e "/var/lib/systemd/linger/$user" ]; then
            touch "$marker" || refuse "$marker cannot be written"
            loginctl --no-ask-password enable-linger "$uid" || refuse "$user may not turn on lingering"
        fi
        within_10_s systemctl is-active "$manager" || refuse "$manager does not start"
        export XDG_RUNTIME_DIR="/run/user/$uid"
        enter_scope --user || join_manager || refuse "$manager does not take the agent"
        [ ! -e "$marker" ] || echo lingers >&3
    fi
    return 0
}

undo() {
    [ "$uid" != 0 ] && [ -e "$marker" ] || return 0
    [ ! -e "/var/lib/systemd/linger/$user" ] || loginctl --no-ask-password disable-linger "$uid" || return
    rm -f "$marker"
}

[ -d /run/systemd/system ] || exit 0
# Under sudo, the session is still the first user's.
user=$(id -un)
[ "$user" != root ] || user=${SUDO_USER:-root}
case $1 in
leave)
    pid=$2 uid=$3 scope=stackwire-$2.scope manager=user@$3.service
    leave 3>&1 >/dev/null 2>&1
    ;;
undo)
    uid=$2
    undo
    ;;
esac
