//! ALSA's dummy sound card, which plays and records nothing at the true rate.

use super::kernel::source_tree;
use super::{Guest, Kernel};
use crate::cache;
use crate::run::Run;
use anyhow::{Context, Result, bail};
use stackwire_emulator::fingerprint;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// Our kernels are configured without sound, so its options are given here.
const KBUILD: &str = "\
obj-m := soundcore.o snd.o snd-pcm.o snd-dummy.o
soundcore-y := sound_core.o
snd-y := $(addprefix core/,sound.o init.o memory.o control.o misc.o device.o)
snd-pcm-y := $(addprefix core/,pcm.o pcm_native.o pcm_lib.o pcm_misc.o pcm_memory.o memalloc.o)
snd-dummy-y := dummy.o
ccflags-y := -I$(src)/core -DCONFIG_SND_MODULE -DCONFIG_SND_PCM_MODULE
";
/// In the order to load them. A kernel may lack some: Debian's for arm64 has only the loopback card.
const MODULES: [&str; 6] = ["soundcore", "snd", "snd-timer", "snd-pcm", "snd-dummy", "snd-aloop"];

/// Gives a guest that runs `kernel` the card `hw:0`, for as long as it lives.
pub fn add_card(guest: &Guest, kernel: &Kernel) -> Result<()> {
    let folder = modules(guest, kernel)?;
    for name in MODULES {
        let paths = ["", "core", "drivers"].map(|it| folder.join(it).join(format!("{name}.ko")));
        if let Some(module) = paths.iter().find(|path| path.exists()) {
            guest.sh(&format!("insmod {}", guest.push(module)?))?;
        }
    }
    guest.sh("test -e /dev/snd/pcmC0D0p").map(drop).context("no module has made a sound card")
}

fn modules(guest: &Guest, kernel: &Kernel) -> Result<PathBuf> {
    match kernel {
        Kernel::Built(build) => {
            let recipe = fingerprint([&*build.folder()?.to_string_lossy(), KBUILD]);
            cache().folder(&format!("modules/sound-{recipe}"), |folder| {
                let mut copy = Command::new("cp");
                copy.args(["-r", "core", "sound_core.c", "drivers/dummy.c"]).arg(folder);
                copy.current_dir(source_tree()?.join("sound")).run()?;
                fs::write(folder.join("Kbuild"), KBUILD)?;
                build.make_modules(folder)
            })
        }
        Kernel::Debian(_) => {
            let release = guest.sh("uname -r")?;
            let root = guest.unpack(&[&format!("linux-image-{}", release.trim())])?;
            let folder = format!("modules/{}/kernel/sound", release.trim());
            let places = ["lib", "usr/lib"].map(|it| root.join(it).join(&folder));
            places.into_iter().find(|path| path.exists()).context("the kernel has no sound modules")
        }
        other => bail!("the lab has no sound card for {other:?}"),
    }
}
