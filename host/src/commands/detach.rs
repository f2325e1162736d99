//! The flags that leave a capture on the board.

use std::time::Duration;

use stackwire_profile::units;

use crate::capture::JobArgs;
use crate::capture::Misuse;
use crate::capture::detached::{MIN_SIZE, Wish};
use crate::link::{Target, TargetArgs, quote};
use anyhow::{Result, ensure};

/// A full spool drops its oldest waits, and those would be the boot's.
const BOOT_DURATION: Duration = Duration::from_secs(60);

/// Flags that mean nothing once the host has left.
const NEED_THE_HOST: [&str; 3] = ["hold", "output", "no_fetch"];

#[derive(clap::Args)]
#[command(next_help_heading = "Unattended")]
#[command(group = clap::ArgGroup::new("unattended").multiple(true))]
pub struct DetachArgs {
    /// Start the capture and leave. `stackwire collect` gets the recording later
    #[arg(long, group = "unattended", conflicts_with_all = NEED_THE_HOST)]
    detach: bool,
    /// Keep it in this folder on a disk or a card, where it survives a reboot [default: in RAM]
    #[arg(long, value_name = "DIR", requires = "unattended", value_parser = super::flight::parse_path)]
    store: Option<String>,
    /// The most that it may take. Then older samples are thinned [default: up to 32M, or 256M with --store]
    #[arg(long, value_name = "BYTES", requires = "unattended", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Record the first 60 s of the next boot, once. It implies --detach and --sched
    #[arg(long, groups = ["unattended", "job"], conflicts_with_all = ["command", "threads", "uid", "marks", "heap", "time_calls", "audit"], conflicts_with_all = NEED_THE_HOST)]
    pub next_boot: bool,
}

fn parse_size(text: &str) -> Result<u64, String> {
    Some(units::parse_size(text)?)
        .filter(|&size| size >= MIN_SIZE)
        .ok_or_else(|| "a spool needs at least 1M".into())
}

impl DetachArgs {
    /// None for a capture that we attend.
    pub fn wish(&self, target: &TargetArgs, job: &mut JobArgs) -> Option<Wish> {
        if self.next_boot {
            job.duration.get_or_insert(BOOT_DURATION);
            job.follow = !job.processes.is_empty();
        }
        (self.detach || self.next_boot).then(|| Wish {
            store: self.store.clone(),
            max_bytes: self.max_size,
            next_boot: self.next_boot,
            collect: self.collect_command(target),
        })
    }

    fn collect_command(&self, target: &TargetArgs) -> String {
        let mut line = format!("stackwire collect {}", word(&target.target.to_string()));
        if target.sudo {
            line += " --sudo";
        }
        for (flag, folder) in [("agent-dir", &target.agent_dir), ("store", &self.store)] {
            line.extend(folder.iter().map(|folder| format!(" --{flag} {}", word(folder))));
        }
        line
    }
}

/// Quoted only if a shell would change it.
fn word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/@:._-+,".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) { text.into() } else { quote(text) }
}

pub fn check_target(target: &Target) -> Result<()> {
    let refusal = "a qemu: target ends with this command, so nothing can be left on it.";
    ensure!(!matches!(target, Target::Qemu { .. }), Misuse(refusal.into()));
    Ok(())
}
