//! Disks that outlive their guest: an empty one, or a root with a real init system.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use stackwire_emulator::DebianRoot;
use tempfile::TempDir;

use super::{Arch, Kernel, Spec};
use crate::cache;
use crate::run::Run;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Init {
    BusyBox,
    SysV,
    Systemd,
    /// systemd, where `board-openssh` logs in through PAM and logind, in a unit for each connection.
    Logind,
}

/// Each root runs it at boot, before it starts Dropbear.
const SLOW_SCRIPT: &str = "#!/bin/sh\nsleep 2\ntrue\n";
const MOUNTS: &str = "#!/bin/sh
PATH=/bin:/sbin:/usr/bin:/usr/sbin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /tmp
mount -t tmpfs tmpfs /run
mount -o remount,rw /
/etc/slow-start
dropbear -R
echo lab-ready
";
const UNIT: &str = "[Unit]
AllowIsolate=yes
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'mount -o remount,rw / && mount -t tmpfs tmpfs /tmp'
ExecStart=/etc/slow-start
ExecStart=/bin/sh -c 'dropbear -R -P /run/dropbear.pid && echo lab-ready >/dev/console'
KillMode=none
";
const LOGIND_PACKAGES: &[&str] = &[
    "dbus",
    "dbus-user-session",
    "dropbear-bin",
    "libpam-systemd",
    "openssh-server",
    "polkitd",
    "sudo",
    "systemd",
];
/// A test runs it as `/etc/start-logins`. It does what the packages' own scripts would have done.
const LOGINS: &str = "#!/bin/sh -e
systemd-sysusers
mkdir -p /home/trusted /run/sshd /var
ln -s /run /var/run
cp -r /root/.ssh /home/trusted/
chown -R trusted /home/trusted
chown 0:0 /home /usr/bin/sudo
chmod 4755 /usr/bin/sudo
chmod 440 /etc/sudoers
echo 'trusted ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
systemctl start dbus.socket systemd-logind.service lab-ssh.socket
rm -f /run/nologin
";
const PERMIT: &str = "auth required pam_permit.so
account required pam_permit.so
session required pam_permit.so
";
const LOGIN_FILES: [(&str, &str); 9] = [
    ("etc/hostname", "board\n"),
    ("etc/hosts", "127.0.0.1 localhost board\n"),
    ("etc/pam.d/other", PERMIT),
    ("etc/pam.d/sudo", PERMIT),
    ("etc/pam.d/sshd", "@include other\nsession required pam_systemd.so\n"),
    ("etc/pam.d/systemd-user", "@include sshd\n"),
    ("etc/ssh/sshd_config", "UsePAM yes\nHostKey /etc/ssh/ssh_host_ed25519_key\n"),
    ("etc/systemd/system/lab-ssh.socket", "[Socket]\nListenStream=0.0.0.0:2222\nAccept=yes\n"),
    (
        "etc/systemd/system/lab-ssh@.service",
        "[Service]\nExecStart=-/usr/sbin/sshd -i\nStandardInput=socket\n",
    ),
];

pub struct Disk {
    folder: TempDir,
    init: Option<Init>,
}

impl Disk {
    pub fn empty() -> Result<Self> {
        Self::of(tempfile::tempdir()?, None)
    }

    pub fn with_root(init: Init) -> Result<Self> {
        let (folder, packages): (_, &[_]) = match init {
            Init::BusyBox => (tempfile::tempdir()?, &["dropbear-bin"]),
            Init::SysV => (tempfile::tempdir()?, &["dropbear-bin", "sysvinit-core"]),
            Init::Systemd => (tempfile::tempdir()?, &["dropbear-bin", "systemd"]),
            Init::Logind => (tempfile::tempdir()?, LOGIND_PACKAGES),
        };
        let root = folder.path().join("root");
        Command::new("cp")
            .arg("-a")
            .arg(DebianRoot::get(&cache(), Arch::Arm, packages)?.tree())
            .arg(&root)
            .run()?;
        for name in ["dev", "etc", "proc", "run", "sbin", "sys", "tmp"] {
            fs::create_dir_all(root.join(name))?;
        }
        let write = |name: &str, text: &str| {
            fs::write(root.join(name), text)?;
            fs::set_permissions(root.join(name), fs::Permissions::from_mode(0o755))
        };
        write("etc/slow-start", SLOW_SCRIPT)?;
        write("etc/rc", MOUNTS)?;
        match init {
            Init::BusyBox => write("etc/inittab", "::sysinit:/etc/rc\n")
                .and(symlink("/bin/busybox", root.join("sbin/init")))?,
            Init::SysV => write(
                "etc/inittab",
                "id:2:initdefault:\nsi::sysinit:/etc/rc\nid2:2:respawn:/bin/sleep 9999\n",
            )?,
            Init::Systemd | Init::Logind => {
                write("etc/machine-id", "0123456789abcdef0123456789abcdef\n")?;
                fs::write(root.join("etc/systemd/system/lab.service"), UNIT)?;
                if !root.join("sbin/init").is_symlink() {
                    symlink("/lib/systemd/systemd", root.join("sbin/init"))?;
                }
            }
        }
        if init == Init::Logind {
            write("etc/start-logins", LOGINS)?;
            LOGIN_FILES.iter().try_for_each(|(name, text)| fs::write(root.join(name), text))?;
        }
        Self::of(folder, Some(init))
    }

    fn of(folder: TempDir, init: Option<Init>) -> Result<Self> {
        let root: &Path = &folder.path().join("root");
        fs::create_dir_all(root)?;
        let size = if init.is_some() { "256M" } else { "32M" };
        let mut mke2fs = Command::new("/sbin/mke2fs");
        mke2fs
            .args(["-q", "-t", "ext2", "-d"])
            .arg(root)
            .arg(folder.path().join("image"))
            .arg(size)
            .read()?;
        Ok(Self { folder, init })
    }

    /// A Cortex-A15 with this disk as `/dev/vda`.
    pub fn guest(&self) -> Spec {
        let spec = Spec { disk: Some(self.folder.path().join("image")), ..Spec::a15().one_core() };
        match self.init {
            None => spec,
            // It needs more of a kernel than ours has.
            Some(Init::Systemd | Init::Logind) => Spec {
                kernel: Kernel::Debian("armmp"),
                append: "lab_root=1 systemd.unit=lab.service".into(),
                ..spec
            },
            Some(_) => Spec { append: "lab_root=1".into(), ..spec },
        }
    }
}
