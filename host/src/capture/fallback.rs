//! Helper events for a kernel without `perf_arch_fetch_caller_regs`. `resolve::joins` uses them.

use anyhow::{Result, bail};
use stackwire_protocol::attr::kind;
use stackwire_protocol::message::{Request, TRACING};

use super::Device;
use super::events::{Spec, Tracefs, software};
use crate::profile::Role;
use crate::symbols::Kallsyms;

/// The calls that threads wait in, and those that send. Opening all 300 would take half a minute.
const CALLS: &str = "nanosleep clock_nanosleep sched_yield pause rt_sigsuspend rt_sigtimedwait futex \
    poll ppoll select pselect6 epoll_wait epoll_pwait wait4 waitid \
    read readv pread64 write writev pwrite64 ioctl open openat fsync fdatasync flock \
    accept accept4 connect recv recvfrom recvmsg send sendto sendmsg msgrcv semop mq_timedreceive";
/// Symbols of the kprobe emulator for Thumb-2, and of the one for ARM.
pub const KPROBE_MARKS: [[&str; 2]; 2] =
    [["t16_emulate_push", "thumb16_singlestep"], ["arm_singlestep", "emulate_ldrdstrd"]];
const KPROBE_OPTIMIZATION: &str = "/proc/sys/debug/kprobes-optimization";

/// Whether the event would get its registers from the missing macro.
pub fn needs_the_macro(spec: &Spec) -> bool {
    match spec.attr.kind {
        // System calls and probes are handed the real registers.
        kind::TRACEPOINT => {
            !spec.name.starts_with("syscalls:")
                && spec.format.as_ref().is_none_or(|format| format.field("__probe_ip").is_none())
        }
        kind::SOFTWARE => {
            matches!(spec.attr.config, software::CONTEXT_SWITCHES | software::CPU_MIGRATIONS)
        }
        _ => false,
    }
}

/// Empty if the kernel has no system-call events.
pub fn system_calls(device: &Device) -> Result<Vec<(Spec, Role)>> {
    let Some(tracefs) =
        Tracefs::try_open(device)?.ok().filter(|tracefs| tracefs.has_group("syscalls"))
    else {
        return Ok(Vec::new());
    };
    // Since Linux 5.1, a 32-bit kernel has a second form of each call that takes a time.
    let spellings = CALLS.split(' ').flat_map(|call| {
        ["", "_time32"].map(|suffix| format!("syscalls:sys_enter_{call}{suffix}"))
    });
    let entries = tracefs.those_of(&spellings.collect::<Vec<_>>())?;
    let Some(exit) =
        tracefs.those_of(&["raw_syscalls:sys_exit".into()])?.pop().filter(|_| !entries.is_empty())
    else {
        return Ok(Vec::new());
    };
    Ok(entries
        .into_iter()
        .map(|entry| (entry, Role::SyscallEntry))
        .chain([(exit, Role::SyscallExit)])
        .collect())
}

/// Only what is known to be safe passes: on a Thumb-2 kernel, this probe causes a panic.
pub fn check_kprobe_is_safe(arch: &str, kallsyms: &Kallsyms) -> Result<()> {
    // A 32-bit kernel holds the kprobe emulator of only the instruction set that it is built in.
    let has_any = |names: &[&str]| names.iter().any(|name| kallsyms.has(name));
    match arch {
        "arm" if has_any(&KPROBE_MARKS[0]) => {
            bail!(
                "--kprobe is refused: this kernel is built with CONFIG_THUMB2_KERNEL, where the probe causes a panic. Leave the flag out, or patch the kernel."
            )
        }
        "arm" if !has_any(&KPROBE_MARKS[1]) => {
            bail!(
                "--kprobe is refused: /proc/kallsyms does not show this to be an ARM-mode kernel with CONFIG_KPROBES, and the probe panics a Thumb-2 one. Leave the flag out, or patch the kernel."
            )
        }
        _ => Ok(()),
    }
}

/// The agent removes the probe when it ends, however it ends.
pub fn add_schedule_probe(device: &Device) -> Result<Spec> {
    let tracefs = Tracefs::open(device)?;
    // Optimized probes have crashed ARM-mode kernels too.
    if device.agent.text(KPROBE_OPTIMIZATION)?.as_deref() == Some("1") {
        device.agent.call(Request::Set {
            path: KPROBE_OPTIMIZATION.into(),
            value: "0".into(),
            undo: "1".into(),
        })??;
    }
    let name = format!("stackwire/schedule_{}", device.agent.system.agent_pid);
    let request = Request::Set {
        path: format!("{TRACING}/kprobe_events"),
        value: format!("p:{name} schedule\n"),
        undo: format!("-:{name}\n"),
    };
    let refusal = device.agent.call(request)?.err().map(|failure| failure.text).unwrap_or_default();
    match tracefs.those_of(&[name.replace('/', ":")])?.pop() {
        Some(spec) => Ok(spec),
        None => bail!(
            "cannot add the kprobe ({refusal}). It takes root, and a kernel with CONFIG_KPROBE_EVENTS=y."
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kprobe_is_allowed_only_on_a_kernel_known_to_be_arm_mode_or_64_bit() {
        let verdict = |arch, symbols: &str| {
            check_kprobe_is_safe(arch, &Kallsyms::parse(symbols)).map_err(|error| error.to_string())
        };
        assert!(verdict("arm", "c0001000 t arm_singlestep").is_ok());
        assert!(verdict("aarch64", "").is_ok());
        // With uprobes, a Thumb-2 kernel has the ARM decoder as well.
        assert!(
            verdict("arm", "c0001000 t arm_singlestep\nc0002000 t t16_emulate_push")
                .unwrap_err()
                .contains("THUMB2")
        );
        assert!(verdict("arm", "c0001000 T schedule").unwrap_err().contains("refused"));
    }
}
