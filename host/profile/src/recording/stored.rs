//! The format's own types. The profile's can change freely, since only these reach a file.
//!
//! postcard stores a struct's fields in order and without names, so none of those may change within
//! a version. JSON objects may gain keys.

use serde::{Deserialize, Serialize};

use super::{KernelSymbol, Resolved, SampleKey};
use crate::allocations::LIVE;
use crate::{self as live, LocationId, ModuleId, StackId, WarningCode};

/// A stored enum with the variants of a profile's. A new variant does not compile until it is here.
macro_rules! stored_enum {
    ($name:ident: $($(#[$attribute:meta])? $variant:ident),*) => {
        #[derive(Clone, Copy, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        enum $name { $($(#[$attribute])? $variant),* }

        impl From<live::$name> for $name {
            fn from(value: live::$name) -> Self {
                match value { $(live::$name::$variant => Self::$variant),* }
            }
        }

        impl From<$name> for live::$name {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$variant),* }
            }
        }
    };
}

stored_enum!(Unit: Nanoseconds, Count, Bytes);
stored_enum!(Role: Own, Joined, SyscallEntry, SyscallExit, ScheduleCall, BlockedRead, Runnable,
    Blocked, CallEntry, CallReturn, CallProbe, Allocation, Held, Census, Crash, HandledFault, Bystander,
    CallContext, Closing, CallMarker, CallStack, SoundCall,
    #[serde(other)] Unknown);
// postcard stores each of these as its place in the list.
stored_enum!(Via: Registers, CallChain, EhFrame, DebugFrame, Exidx, Analysis, SignalFrame,
    FramePointer, GoTable, Deduced, Snapshot);
stored_enum!(End: Complete, NoUserStack, NotRecorded, Truncated, MissingBinary, NoRule, Unmapped,
    AbsentStackPage, AlternateSignalStack, BadReturnAddress, MissingRegister, Coroutine, Damaged,
    TooDeep, NoRegisters, CallChain, GeneratedCode, ReturnProbe);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Metadata {
    target: String,
    arch: String,
    kernel: String,
    hostname: String,
    board: Option<String>,
    cpus: Vec<u32>,
    core_kinds: Vec<(String, Vec<u32>)>,
    skips_cpus: bool,
    command: Vec<String>,
    events: Vec<Event>,
    kinds: Vec<String>,
    stack_size: u32,
    clock_offset: Option<ClockOffset>,
    sched: bool,
    traced_calls: Option<Vec<String>>,
    irq: bool,
    timer_resolution_ns: Option<u64>,
    counts_instructions: bool,
    is_inspection: bool,
    boot: bool,
    tracks: Option<super::Recipes>,
    named_tracks: Vec<String>,
    heap_interval: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patched: Option<live::patched::Patched>,
    #[serde(skip_serializing_if = "Option::is_none")]
    audit: Option<live::audit::Audit>,
}

#[derive(Serialize, Deserialize)]
struct ClockOffset {
    board_ahead_ns: i64,
    error_ns: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Event {
    name: String,
    unit: Option<Unit>,
    frequency: Option<u64>,
    has_stacks: bool,
    role: Option<Role>,
    format: Option<String>,
    continues: bool,
    filter: Option<String>,
    job_only: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    probe: Option<stackwire_stream::call::Probe>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    timed_code: Vec<(u64, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inlined_copies: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
}

impl Event {
    /// Version 2 knew the heap's two events by their unit and their names.
    fn role(&self) -> live::Role {
        match (self.role.map_or(live::Role::Own, Into::into), self.unit) {
            (live::Role::Own, Some(Unit::Bytes)) if self.name == LIVE => live::Role::Held,
            (live::Role::Own, Some(Unit::Bytes)) => live::Role::Allocation,
            (role, _) => role,
        }
    }
}

impl From<live::Metadata> for Metadata {
    fn from(of: live::Metadata) -> Self {
        let event = |of: live::Event| Event {
            name: of.name,
            unit: Some(of.unit.into()),
            frequency: of.frequency,
            has_stacks: of.has_stacks,
            role: Some(of.role.into()),
            format: of.format.map(|format| format.text),
            continues: of.continues,
            filter: of.filter,
            job_only: of.job_only,
            probe: of.probe,
            inlined_copies: of.inlined_copies,
            model: of.model,
            timed_code: of.timed_code.into_iter().map(|it| (it.start, it.end)).collect(),
        };
        let offset = |live::ClockOffset { board_ahead_ns, error_ns }| ClockOffset {
            board_ahead_ns,
            error_ns,
        };
        Self {
            target: of.target,
            arch: of.arch.name().into(),
            kernel: of.kernel,
            hostname: of.hostname,
            board: of.board,
            cpus: of.cpus,
            core_kinds: of.core_kinds,
            skips_cpus: of.skips_cpus,
            command: of.command,
            events: of.events.into_iter().map(event).collect(),
            kinds: of.kinds,
            stack_size: of.stack_size,
            clock_offset: of.clock_offset.map(offset),
            sched: of.sched,
            traced_calls: of.traced_calls,
            irq: of.irq,
            timer_resolution_ns: of.timer_resolution_ns,
            counts_instructions: of.counts_instructions,
            is_inspection: of.is_inspection,
            boot: of.boot,
            tracks: of.tracks,
            named_tracks: of.named_tracks,
            heap_interval: of.heap_interval,
            patched: of.patched,
            audit: of.audit,
        }
    }
}

impl From<Metadata> for live::Metadata {
    fn from(stored: Metadata) -> Self {
        let event = |stored: Event| live::Event {
            role: stored.role(),
            name: stored.name,
            unit: stored.unit.map_or(live::Unit::Count, Into::into),
            frequency: stored.frequency,
            has_stacks: stored.has_stacks,
            format: stored.format.map(Into::into),
            continues: stored.continues,
            filter: stored.filter,
            job_only: stored.job_only,
            probe: stored.probe,
            inlined_copies: stored.inlined_copies,
            model: stored.model,
            timed_code: stored.timed_code.into_iter().map(|(start, end)| start..end).collect(),
        };
        let offset = |ClockOffset { board_ahead_ns, error_ns }| live::ClockOffset {
            board_ahead_ns,
            error_ns,
        };
        Self {
            target: stored.target,
            arch: live::Machine::named(&stored.arch),
            kernel: stored.kernel,
            hostname: stored.hostname,
            board: stored.board,
            cpus: stored.cpus,
            core_kinds: stored.core_kinds,
            skips_cpus: stored.skips_cpus,
            command: stored.command,
            events: stored.events.into_iter().map(event).collect(),
            kinds: stored.kinds,
            stack_size: stored.stack_size,
            clock_offset: stored.clock_offset.map(offset),
            sched: stored.sched,
            traced_calls: stored.traced_calls,
            irq: stored.irq,
            timer_resolution_ns: stored.timer_resolution_ns,
            counts_instructions: stored.counts_instructions,
            is_inspection: stored.is_inspection,
            boot: stored.boot,
            tracks: stored.tracks,
            named_tracks: stored.named_tracks,
            heap_interval: stored.heap_interval,
            patched: stored.patched,
            audit: stored.audit,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Warning {
    pub code: WarningCode,
    pub message: String,
    #[serde(default)]
    pub is_remark: bool,
}

impl From<live::Warning> for Warning {
    fn from(live::Warning { code, message, is_remark }: live::Warning) -> Self {
        Self { code, message, is_remark }
    }
}

impl From<Warning> for live::Warning {
    fn from(Warning { code, message, is_remark }: Warning) -> Self {
        Self { code, message, is_remark }
    }
}

/// A module for `#[serde(with)]`, by which a value is its stored JSON within any other format.
macro_rules! as_stored {
    ($name:ident: $live:ty, $stored:ty, $convert:expr) => {
        pub mod $name {
            use serde::{Deserialize, Deserializer, Serializer, de, ser};

            pub fn serialize<S: Serializer>(value: &$live, to: S) -> Result<S::Ok, S::Error> {
                let stored: $stored = $convert(value.to_owned());
                to.serialize_str(&serde_json::to_string(&stored).map_err(ser::Error::custom)?)
            }

            pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<$live, D::Error> {
                let stored = serde_json::from_str::<$stored>(&String::deserialize(from)?);
                stored.map($convert).map_err(de::Error::custom)
            }
        }
    };
}

as_stored!(metadata_as_stored: crate::Metadata, super::Metadata, Into::into);
as_stored!(warnings_as_stored: Vec<crate::Warning>, Vec<super::Warning>, |all| super::each(all, Into::into));

/// A path, a build id, and whether it is the kernel's.
type Module = (String, Option<String>, bool);
/// A module, an address, whether that is a return address, and how it was found.
type Location = (u32, u64, bool, Via);
/// A function, a file and a line.
type Symbol = (Option<String>, Option<String>, Option<u32>);
/// A chunk and a place in it, then the kernel's stack, the user's stack, and why that ends.
type Sample = (u32, u32, u32, u32, End);

#[derive(Serialize, Deserialize)]
pub struct StackBatch {
    before: [u32; 3],
    modules: Vec<Module>,
    locations: Vec<Location>,
    nodes: Vec<(u32, u32)>,
    symbols: Vec<(u32, Vec<Symbol>)>,
    samples: Vec<Sample>,
    kernel_symbols: Vec<KernelSymbol>,
}

fn each<A, B>(items: impl IntoIterator<Item = A>, convert: impl FnMut(A) -> B) -> Vec<B> {
    items.into_iter().map(convert).collect()
}

impl From<&super::StackBatch> for StackBatch {
    fn from(batch: &super::StackBatch) -> Self {
        let symbol = |of: &live::Symbol| (of.function.clone(), of.file.clone(), of.line);
        Self {
            before: batch.before,
            modules: each(&batch.modules, |of| (of.path.clone(), of.build_id.clone(), of.kernel)),
            locations: each(&batch.locations, |of| {
                (of.module.0, of.address, of.is_return_address, of.via.into())
            }),
            nodes: each(&batch.nodes, |(caller, leaf)| (caller.0, leaf.0)),
            symbols: each(&batch.symbols, |(location, all)| (location.0, each(all, symbol))),
            samples: each(&batch.samples, |(key, of)| {
                (key.chunk, key.index, of.kernel_stack.0, of.user_stack.0, of.end.into())
            }),
            kernel_symbols: batch.kernel_symbols.clone(),
        }
    }
}

impl From<StackBatch> for super::StackBatch {
    fn from(batch: StackBatch) -> Self {
        let symbol = |(function, file, line)| live::Symbol { function, file, line };
        Self {
            before: batch.before,
            modules: each(batch.modules, |(path, build_id, kernel)| live::Module {
                path,
                build_id,
                kernel,
            }),
            locations: each(batch.locations, |(module, address, is_return_address, via)| {
                live::Location {
                    module: ModuleId(module),
                    address,
                    is_return_address,
                    via: via.into(),
                }
            }),
            nodes: each(batch.nodes, |(caller, leaf)| (StackId(caller), LocationId(leaf))),
            symbols: each(batch.symbols, |(id, all)| (LocationId(id), each(all, symbol))),
            samples: each(batch.samples, |(chunk, index, kernel, user, end)| {
                let (kernel_stack, user_stack) = (StackId(kernel), StackId(user));
                (SampleKey { chunk, index }, Resolved { kernel_stack, user_stack, end: end.into() })
            }),
            kernel_symbols: batch.kernel_symbols,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Metadata, Role};

    #[test]
    fn a_role_of_a_later_release_is_unknown_and_the_heap_of_an_earlier_one_gets_its_roles() {
        let stored = r#"{"events": [{"role": "later"}, {"name": "heap-allocated", "unit": "bytes"},
            {"name": "heap-live", "unit": "bytes", "role": "own"}, {"unit": "count"}]}"#;
        let metadata = Metadata::from(serde_json::from_str::<super::Metadata>(stored).unwrap());
        let roles = Vec::from_iter(metadata.events.iter().map(|event| event.role));
        assert_eq!(roles, [Role::Unknown, Role::Allocation, Role::Held, Role::Own]);
    }
}
