//! The `[qemu]` table of a board file.

use serde::Deserialize;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Qemu {
    pub arch: Arch,
    /// QEMU's `-machine`.
    pub machine: String,
    /// QEMU's `-cpu`, where the machine has a choice.
    pub cpu: Option<String>,
    pub cores: u32,
    pub memory_mib: u32,
    /// Which of the machine's UARTs is the console, from 0.
    pub console_uart: u8,
    pub devices: Devices,
    pub kernel: Option<PathBuf>,
    pub dtb: Option<PathBuf>,
    /// An initramfs, or an ext2, ext3 or ext4 image.
    pub rootfs: Option<PathBuf>,
    /// More of the kernel's command line.
    pub append: String,
    /// The flavour of Debian's kernel that boots here, as in `linux-image-armmp`.
    pub debian_kernel: Option<String>,
    /// The device tree in that package.
    pub debian_dtb: Option<String>,
    /// More of Debian's packages for the default root file system.
    pub debian_packages: Vec<String>,
    /// How to get a kernel, where Debian has none.
    pub kernel_hint: Option<String>,
    /// Devices to take out of the device tree under `-icount`, by their `compatible` names.
    pub hidden_under_icount: Vec<String>,
    /// More arguments for QEMU.
    pub args: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    Arm,
    /// ARMv5 and ARMv6, with soft-float programs.
    Armel,
    Aarch64,
}

impl Arch {
    /// What Debian calls it.
    pub fn debian(self) -> &'static str {
        match self {
            Self::Arm => "armhf",
            Self::Armel => "armel",
            Self::Aarch64 => "arm64",
        }
    }
}

/// How a disk and a network are attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Devices {
    /// virtio-mmio.
    Virtio,
    /// The machine's own SD card slot and Ethernet controller.
    Onboard,
}

/// The table as written. What it leaves out comes from the base board.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Table {
    arch: Option<Arch>,
    machine: Option<String>,
    cpu: Option<String>,
    cores: Option<std::num::NonZeroU32>,
    memory_mib: Option<std::num::NonZeroU32>,
    console_uart: Option<u8>,
    devices: Option<Devices>,
    kernel: Option<PathBuf>,
    dtb: Option<PathBuf>,
    rootfs: Option<PathBuf>,
    append: Option<String>,
    debian_kernel: Option<String>,
    debian_dtb: Option<String>,
    debian_packages: Option<Vec<String>>,
    kernel_hint: Option<String>,
    hidden_under_icount: Option<Vec<String>>,
    args: Option<Vec<String>>,
}

impl Table {
    /// Paths are relative to `folder`. `None` if neither names the architecture and the machine.
    pub(crate) fn over(self, base: Option<Qemu>, folder: &Path) -> Option<Qemu> {
        let base = match base {
            Some(base) => base,
            None => Qemu::plain(self.arch?, self.machine.clone()?),
        };
        let beside = |path: Option<PathBuf>| path.map(|path| folder.join(path));
        Some(Qemu {
            arch: self.arch.unwrap_or(base.arch),
            machine: self.machine.unwrap_or(base.machine),
            cpu: self.cpu.or(base.cpu),
            cores: self.cores.map_or(base.cores, u32::from),
            memory_mib: self.memory_mib.map_or(base.memory_mib, u32::from),
            console_uart: self.console_uart.unwrap_or(base.console_uart),
            devices: self.devices.unwrap_or(base.devices),
            kernel: beside(self.kernel).or(base.kernel),
            dtb: beside(self.dtb).or(base.dtb),
            rootfs: beside(self.rootfs).or(base.rootfs),
            append: self.append.unwrap_or(base.append),
            debian_kernel: self.debian_kernel.or(base.debian_kernel),
            debian_dtb: self.debian_dtb.or(base.debian_dtb),
            debian_packages: self.debian_packages.unwrap_or(base.debian_packages),
            kernel_hint: self.kernel_hint.or(base.kernel_hint),
            hidden_under_icount: self.hidden_under_icount.unwrap_or(base.hidden_under_icount),
            args: self.args.unwrap_or(base.args),
        })
    }
}

impl Qemu {
    fn plain(arch: Arch, machine: String) -> Self {
        Self {
            arch,
            machine,
            cpu: None,
            cores: 1,
            memory_mib: 512,
            console_uart: 0,
            devices: Devices::Virtio,
            kernel: None,
            dtb: None,
            rootfs: None,
            append: String::new(),
            debian_kernel: None,
            debian_dtb: None,
            debian_packages: Vec::new(),
            kernel_hint: None,
            hidden_under_icount: Vec::new(),
            args: Vec::new(),
        }
    }
}
