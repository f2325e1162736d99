//! The kernel's `perf_event_attr`, as far as Linux 3.7 knew it, and the constants that we use.

use serde::{Deserialize, Serialize};

/// The host fills it in and the agent hands it to the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct Attr {
    pub kind: u32,
    pub size: u32,
    pub config: u64,
    /// A frequency if [`flag::FREQ`] is set.
    pub period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub wakeup_watermark: u32,
    pub breakpoint_type: u32,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: u64,
    /// Always a run of low bits, so that a register's place in a sample is its number.
    pub user_registers: u64,
    pub user_stack_size: u32,
    pub clock_id: i32,
}

const _: () = assert!(size_of::<Attr>() == 96);

pub mod kind {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const CACHE: u32 = 3;
    pub const RAW: u32 = 4;
}

pub mod flag {
    pub const DISABLED: u64 = 1;
    pub const INHERIT: u64 = 1 << 1;
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const FREQ: u64 = 1 << 10;
    pub const ENABLE_ON_EXEC: u64 = 1 << 12;
    pub const TASK: u64 = 1 << 13;
    pub const WATERMARK: u64 = 1 << 14;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_USER_CHAIN: u64 = 1 << 22;
    pub const MMAP2: u64 = 1 << 23;
    pub const USE_CLOCK_ID: u64 = 1 << 25;
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
}

/// In `read_format`.
pub const READ_GROUP: u64 = 1 << 3;

pub mod sample {
    /// Ip, thread, time and id. Every event has them, which fixes where the id lies in a record
    /// even on kernels without `PERF_SAMPLE_IDENTIFIER`.
    pub const ALWAYS: u64 = 1 | 1 << 1 | 1 << 2 | 1 << 6;
    pub const THREAD_AND_TIME: u64 = 1 << 1 | 1 << 2;
    /// The counts of the event's group.
    pub const READ: u64 = 1 << 4;
    pub const CALL_CHAIN: u64 = 1 << 5;
    pub const PERIOD: u64 = 1 << 8;
    pub const RAW: u64 = 1 << 10;
    pub const USER_REGISTERS: u64 = 1 << 12;
    pub const USER_STACK: u64 = 1 << 13;
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::mem::offset_of;

    use perf_event_open_sys::bindings::perf_event_attr as Kernel;

    use super::*;

    #[test]
    fn fields_lie_where_the_kernel_has_them() {
        assert_eq!(offset_of!(Attr, sample_type), offset_of!(Kernel, sample_type));
        assert_eq!(offset_of!(Attr, flags), offset_of!(Kernel, _bitfield_1));
        assert_eq!(offset_of!(Attr, breakpoint_type), offset_of!(Kernel, bp_type));
        assert_eq!(offset_of!(Attr, user_registers), offset_of!(Kernel, sample_regs_user));
        assert_eq!(offset_of!(Attr, user_stack_size), offset_of!(Kernel, sample_stack_user));
        assert_eq!(offset_of!(Attr, clock_id), offset_of!(Kernel, clockid));
    }

    #[test]
    fn flags_are_the_kernels_bits() {
        type Set = fn(&mut Kernel, u64);
        let flags: [(u64, Set); 16] = [
            (flag::DISABLED, Kernel::set_disabled),
            (flag::INHERIT, Kernel::set_inherit),
            (flag::EXCLUDE_USER, Kernel::set_exclude_user),
            (flag::EXCLUDE_KERNEL, Kernel::set_exclude_kernel),
            (flag::EXCLUDE_HYPERVISOR, Kernel::set_exclude_hv),
            (flag::MMAP, Kernel::set_mmap),
            (flag::COMM, Kernel::set_comm),
            (flag::FREQ, Kernel::set_freq),
            (flag::ENABLE_ON_EXEC, Kernel::set_enable_on_exec),
            (flag::TASK, Kernel::set_task),
            (flag::WATERMARK, Kernel::set_watermark),
            (flag::SAMPLE_ID_ALL, Kernel::set_sample_id_all),
            (flag::EXCLUDE_USER_CHAIN, Kernel::set_exclude_callchain_user),
            (flag::MMAP2, Kernel::set_mmap2),
            (flag::USE_CLOCK_ID, Kernel::set_use_clockid),
            (flag::CONTEXT_SWITCH, Kernel::set_context_switch),
        ];
        for (ours, set) in flags {
            let mut attr = Kernel::default();
            set(&mut attr, 1);
            assert_eq!(attr._bitfield_1.get(0, 64), ours);
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventPlan {
    pub attr: Attr,
    pub filter: Option<String>,
    /// Opened for each CPU even if the job is only some processes.
    pub whole_system: bool,
    /// The only CPUs on which it is opened. If there are none, a sampled event is opened on each
    /// CPU of the job, and a counter follows its threads.
    pub cpus: Vec<u32>,
}
