//! What the board's kernel can do, found by trying it. Vendors backport, so versions say nothing.

use anyhow::{Result, bail};
use stackwire_protocol::attr::{Attr, flag, kind, sample};
use stackwire_protocol::message::{Activity, Answer, Probed, Request};

use super::events::software;
use super::{Device, refusal};
use crate::link::{Reply, unexpected};

/// Names abilities to do without, so that a new kernel can stand in for an old one in tests.
const PRETEND_MISSING: &str = "STACKWIRE_PRETEND_MISSING";
const CLOCK_MONOTONIC: i32 = 1;

#[derive(Clone, Copy)]
pub struct Abilities {
    /// We may watch kernel mode too.
    pub kernel: bool,
    pub stack_dumps: bool,
    pub clock_id: bool,
    /// Tracepoints get the user's registers. None if we may not find out.
    pub caller_registers: Option<bool>,
    dummy_event: bool,
    mmap2: bool,
}

pub fn user_registers(device: &Device) -> u64 {
    let count = match device.arch {
        "arm" => 16,
        "aarch64" => 33,
        // Up to the instruction pointer.
        _ => 9,
    };
    (1 << count) - 1
}

pub fn probe(device: &Device, attr: Attr, activity: Activity) -> Result<Reply<Probed>> {
    probed(device.agent.call(Request::Probe { attr, activity })?)
}

fn probed(reply: Reply) -> Result<Reply<Probed>> {
    match reply {
        Ok(Answer::Probed(probed)) => Ok(Ok(probed)),
        Ok(other) => Err(unexpected(&other)),
        Err(failure) => Ok(Err(failure)),
    }
}

impl Abilities {
    /// Fails, saying what to change, if the kernel lets us open no event at all.
    pub fn probe(device: &Device) -> Result<Self> {
        Self::try_probe(device)?.or_else(|failure| bail!(refusal::of_perf(device, &failure)?))
    }

    pub fn try_probe(device: &Device) -> Result<Reply<Self>> {
        let plain = Attr {
            kind: kind::SOFTWARE,
            config: software::CPU_CLOCK,
            flags: flag::EXCLUDE_KERNEL,
            sample_type: sample::ALWAYS,
            ..Attr::default()
        };
        let with = |flags| Attr { flags: plain.flags | flags, ..plain };
        let dumping = sample::ALWAYS | sample::USER_REGISTERS | sample::USER_STACK;
        let trials = [
            plain,
            Attr { flags: 0, ..plain },
            Attr {
                sample_type: dumping,
                user_registers: user_registers(device),
                user_stack_size: 64,
                ..plain
            },
            Attr { clock_id: CLOCK_MONOTONIC, ..with(flag::USE_CLOCK_ID) },
            Attr { config: software::DUMMY, ..plain },
            with(flag::MMAP | flag::MMAP2),
        ];
        // It asks for no stack: with blank registers, the kernel would write past the record.
        let switches = Attr { config: software::CONTEXT_SWITCHES, period: 1, flags: 0, ..plain };
        let requests =
            trials.into_iter().map(|attr| Request::Probe { attr, activity: Activity::None });
        let replies = device.agent.call_all(
            requests.chain([Request::Probe { attr: switches, activity: Activity::Sleep }]),
        )?;
        let replies = replies.into_iter().map(probed).collect::<Result<Vec<_>>>()?;
        if let Err(failure) = &replies[0] {
            return Ok(Err(failure.clone()));
        }
        let pretence = std::env::var(PRETEND_MISSING).unwrap_or_default();
        let has = |index: usize, name| {
            replies[index].is_ok() && !pretence.split(',').any(|missing| missing == name)
        };
        Ok(Ok(Self {
            kernel: replies[1].is_ok(),
            stack_dumps: has(2, "stack-dumps"),
            clock_id: has(3, "clockid"),
            dummy_event: has(4, "dummy"),
            mmap2: has(5, "mmap2"),
            caller_registers: replies[6]
                .as_ref()
                .ok()
                .filter(|probed| probed.sampled)
                .map(|probed| !probed.blank_registers),
        }))
    }

    /// Adds what all events of a capture must agree on.
    pub fn finish(&self, mut attr: Attr) -> Attr {
        attr.sample_type |= sample::ALWAYS;
        attr.flags |= flag::SAMPLE_ID_ALL;
        if self.clock_id {
            (attr.flags, attr.clock_id) = (attr.flags | flag::USE_CLOCK_ID, CLOCK_MONOTONIC);
        }
        attr
    }

    pub fn tracker(&self) -> Attr {
        // Before there was a dummy event, one that never fires on these CPUs does as well.
        let config = if self.dummy_event { software::DUMMY } else { software::EMULATION_FAULTS };
        let flags = flag::EXCLUDE_KERNEL
            | flag::MMAP
            | flag::COMM
            | flag::TASK
            | if self.mmap2 { flag::MMAP2 } else { 0 };
        self.finish(Attr { kind: kind::SOFTWARE, config, flags, ..Attr::default() })
    }
}
