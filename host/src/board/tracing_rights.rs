//! Why the ptrace sampler may not start, or a running process's heap may not be read.

use anyhow::Result;
use stackwire_protocol::message::{Failure, Step};

use super::Device;
use super::refusal::errno::{EACCES, EBUSY, EDOM, ENOSYS, EOPNOTSUPP, EPERM};

/// None if the failure is not one of tracing.
pub fn explain(device: &Device, failure: &Failure) -> Result<Option<String>> {
    let status = |id: &str, key: &str| -> Result<String> {
        let text = device.agent.text(&format!("/proc/{id}/status"))?.unwrap_or_default();
        let value = text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
        Ok(value.split_whitespace().next().unwrap_or_default().into())
    };
    let tid = match (failure.step, failure.errno) {
        (Step::Attach(tid) | Step::Heap(tid), EBUSY | EDOM | EPERM | EACCES) => tid.to_string(),
        (Step::Other, EOPNOTSUPP) => {
            return Ok(Some(
                "the ptrace sampler needs the kernel's tick to stop threads safely, and this board has \
                 `nohz_full` CPUs. Boot without that, or use perf events."
                    .into(),
            ));
        }
        (_, ENOSYS) => {
            return Ok(Some(
                "this kernel cannot stop a thread without a signal: that came with Linux 3.4."
                    .into(),
            ));
        }
        _ => return Ok(None),
    };
    let (is_root, owner) = (device.basics.is_root, status(&tid, "Uid:")?);
    let why = match device.sysctl("yama/ptrace_scope")? {
        _ if failure.errno == EBUSY => {
            let tracer = status(&tid, "TracerPid:")?;
            format!(
                "`{}` (pid {tracer}) is tracing it, and a thread can have only one tracer. Detach that first.",
                status(&tracer, "Name:")?
            )
        }
        _ if failure.errno == EDOM => "it has a seccomp filter, which could kill it for the timer that the ptrace \
            sampler needs. Use perf events, with --sudo if need be."
            .into(),
        Some(3) => "Yama forbids all tracing until the board restarts: kernel.yama.ptrace_scope is 3.".into(),
        _ if !is_root && owner != device.agent.system.uid.to_string() => {
            "it is another user's. Add --sudo, or log in as that user.".into()
        }
        Some(scope @ 1..) if !is_root => format!(
            "Yama forbids it, because kernel.yama.ptrace_scope is {scope}.\n{}dd --sudo, or have root run \
             `sysctl kernel.yama.ptrace_scope=0`.",
            if scope == 1 { "Start the program with `-- COMMAND`, a" } else { "A" }
        ),
        _ if !is_root => "it has changed its user or has capabilities, so only root may. Add --sudo.".into(),
        _ => "even root may not. A container needs CAP_SYS_PTRACE, and a security policy must allow ptrace.".into(),
    };
    let what = if matches!(failure.step, Step::Heap(_)) {
        "read the heap of process"
    } else {
        "trace thread"
    };
    Ok(Some(format!("cannot {what} {tid} on {}: {why}", device.basics.target)))
}
