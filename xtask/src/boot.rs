//! `cargo xtask boot`: a guest that stays up, to try things on and to run tests against.

use anyhow::{Context, Result};
use argh::FromArgs;
use std::path::PathBuf;
use xtask::lab::{Guest, Kernel, ROOT_PASSWORD, Release, Spec, USER, USER_PASSWORD};

/// Boot a guest, and keep it until this is interrupted. Meanwhile this checkout's tests use it.
#[derive(FromArgs)]
#[argh(subcommand, name = "boot")]
pub struct Boot {
    /// zynq, a9, a15, vexpress, aarch64, pauth, rt, no-macro, bare, arm926, or a kernel of the matrix
    #[argh(positional)]
    guest: String,
    /// another kernel image
    #[argh(option)]
    kernel: Option<PathBuf>,
    /// the device tree for --kernel
    #[argh(option)]
    dtb: Option<PathBuf>,
    /// number of cores
    #[argh(option)]
    cores: Option<u32>,
    /// memory in MiB
    #[argh(option)]
    memory: Option<u32>,
    /// more of the kernel's command line
    #[argh(option)]
    append: Option<String>,
    /// one core, on which a nanosecond is an instruction
    #[argh(switch)]
    icount: bool,
    /// a login prompt on the console, in place of a shell
    #[argh(switch)]
    login: bool,
    /// the guest whose tests should use this one instead
    #[argh(option)]
    stand_in_for: Option<String>,
}

impl Boot {
    pub fn run(self) -> Result<()> {
        let mut spec = named(&self.guest)?;
        if self.icount {
            spec = spec.icount();
        }
        if let Some(image) = self.kernel {
            spec.kernel = Kernel::File { image, dtb: self.dtb };
        }
        spec.cores = self.cores.unwrap_or(spec.cores);
        spec.memory_mib = self.memory.unwrap_or(spec.memory_mib);
        spec.append = self.append.unwrap_or_default();
        spec.login_prompt = self.login;
        let offered_as = self.stand_in_for.as_deref().map(named).transpose()?;

        let guest = Guest::boot(&spec)?;
        guest.offer_as(&offered_as.unwrap_or(spec))?;
        println!("export STACKWIRE_SSH='{}'", guest.ssh_command());
        println!("# shell:     $STACKWIRE_SSH root@board");
        println!("# passwords: root {ROOT_PASSWORD}, {USER} {USER_PASSWORD}");
        println!("# console:   {}", guest.console_socket().display());
        println!("# sysroot:   {}", guest.sysroot()?.display());
        println!("# stop it:   Ctrl-C, or kill {}", std::process::id());
        loop {
            std::thread::park();
        }
    }
}

fn named(name: &str) -> Result<Spec> {
    let known = Spec::NAMED.iter().find(|(known, _)| *known == name);
    let names = || Spec::NAMED.map(|(name, _)| name).join(", ");
    match known {
        Some((_, spec)) => Ok(spec()),
        None => Release::named(name)
            .map(Release::spec)
            .with_context(|| format!("no guest `{name}`. These exist: {}", names())),
    }
}
