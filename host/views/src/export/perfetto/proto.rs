//! The few messages of `perfetto_trace.proto` that we write. It is proto2, so a zero is sent too.

messages! {
    Trace {
        1 packet: Vec<Packet> [message, repeated],
    }
    Packet {
        1 ftrace_events: Option<FtraceBundle> [message, optional],
        2 process_tree: Option<ProcessTree> [message, optional],
        6 clock_snapshot: Option<ClockSnapshot> [message, optional],
        8 timestamp: Option<u64> [uint64, optional],
        10 sequence_id: u32 [uint32, required],
        11 track_event: Option<TrackEvent> [message, optional],
        12 interned_data: Option<InternedData> [message, optional],
        13 sequence_flags: u32 [uint32],
        59 defaults: Option<PacketDefaults> [message, optional],
        60 track_descriptor: Option<TrackDescriptor> [message, optional],
        66 perf_sample: Option<PerfSample> [message, optional],
    }
    ClockSnapshot {
        1 clocks: Vec<Clock> [message, repeated],
    }
    Clock {
        1 id: u32 [uint32, required],
        2 timestamp: u64 [uint64, required],
    }
    ProcessTree {
        1 processes: Vec<Process> [message, repeated],
        2 threads: Vec<Thread> [message, repeated],
    }
    Process {
        1 pid: u32 [uint32, required],
        3 cmdline: String [string, required],
    }
    Thread {
        1 tid: u32 [uint32, required],
        2 name: String [string, required],
        3 tgid: u32 [uint32, required],
    }
    PacketDefaults {
        12 perf_sample: PerfSampleDefaults [message, required],
    }
    PerfSampleDefaults {
        1 timebase: Timebase [message, required],
    }
    Timebase {
        10 name: String [string, required],
    }
    PerfSample {
        1 cpu: u32 [uint32, required],
        2 pid: u32 [uint32, required],
        3 tid: u32 [uint32, required],
        4 callstack_iid: u64 [uint64, required],
        5 cpu_mode: u32 [uint32, required],
        6 timebase_count: u64 [uint64, required],
    }
    InternedData {
        5 function_names: Vec<InternedString> [message, repeated],
        6 frames: Vec<Frame> [message, repeated],
        7 callstacks: Vec<Callstack> [message, repeated],
        16 build_ids: Vec<InternedString> [message, repeated],
        17 mapping_paths: Vec<InternedString> [message, repeated],
        18 source_paths: Vec<InternedString> [message, repeated],
        19 mappings: Vec<Mapping> [message, repeated],
    }
    InternedString {
        1 iid: u64 [uint64, required],
        2 text: Vec<u8> [bytes = "vec", required],
    }
    Frame {
        1 iid: u64 [uint64, required],
        2 function_name_id: u64 [uint64, required],
        3 mapping_id: u64 [uint64, required],
        4 rel_pc: u64 [uint64, required],
        5 source_path_iid: Option<u64> [uint64, optional],
        6 line_number: Option<u32> [uint32, optional],
    }
    Callstack {
        1 iid: u64 [uint64, required],
        2 frame_ids: Vec<u64> [uint64, repeated, packed = "false"],
    }
    Mapping {
        1 iid: u64 [uint64, required],
        2 build_id: u64 [uint64, required],
        7 path_string_ids: Vec<u64> [uint64, repeated, packed = "false"],
    }
    FtraceBundle {
        1 cpu: u32 [uint32, required],
        2 event: Vec<FtraceEvent> [message, repeated],
    }
    FtraceEvent {
        1 timestamp: u64 [uint64, required],
        2 pid: u32 [uint32, required],
        4 sched_switch: Option<SchedSwitch> [message, optional],
        20 sched_waking: Option<SchedWaking> [message, optional],
    }
    SchedSwitch {
        1 prev_comm: String [string, required],
        2 prev_pid: u32 [uint32, required],
        3 prev_prio: Option<i32> [int32, optional],
        4 prev_state: u64 [uint64, required],
        5 next_comm: String [string, required],
        6 next_pid: u32 [uint32, required],
        7 next_prio: Option<i32> [int32, optional],
    }
    SchedWaking {
        1 comm: String [string, required],
        2 pid: u32 [uint32, required],
        3 prio: Option<i32> [int32, optional],
        5 target_cpu: u32 [uint32, required],
    }
    TrackDescriptor {
        1 uuid: u64 [uint64, required],
        2 name: String [string, required],
        8 counter: Option<CounterDescriptor> [message, optional],
    }
    CounterDescriptor {
        6 unit_name: String [string],
    }
    TrackEvent {
        9 kind: u32 [uint32, required],
        11 track_uuid: u64 [uint64, required],
        23 name: Option<String> [string, optional],
        44 value: Option<f64> [double, optional],
    }
}
