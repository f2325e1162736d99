//! A Perfetto trace. Its clock is the time since the recording began.

pub(super) mod proto;
mod samples;
mod scheduling;
mod tracks;

use std::collections::BTreeMap;
use std::io::{self, Write};

use prost::Message;
use stackwire_profile::Profile;

use crate::query::selection::Selection;
use proto::{Packet, TrackDescriptor, TrackEvent};

/// Each series gets a sequence after this one, which Perfetto shows as a session of its own.
const MAIN_SEQUENCE: u32 = 1;

pub fn write(out: &mut impl Write, selection: &Selection) -> io::Result<()> {
    // Messages laid end to end read as one, so the trace is never held in memory.
    let mut emit = |packet| out.write_all(&proto::Trace { packet: vec![packet] }.encode_to_vec());
    let profile = selection.profile;
    emit(Packet { clock_snapshot: clocks(profile), ..packet(0) })?;
    emit(Packet { process_tree: Some(processes(profile)), ..packet(0) })?;
    for (series, sequence) in selection.series.iter().zip(MAIN_SEQUENCE + 1..) {
        samples::write(&mut emit, profile, series, sequence)?;
    }
    for bundle in scheduling::bundles(profile, &selection.schedule) {
        emit(Packet { ftrace_events: Some(bundle), timestamp: None, ..packet(0) })?;
    }
    annotations(selection).into_iter().chain(tracks::packets(selection)).try_for_each(emit)
}

fn packet(offset_ns: u64) -> Packet {
    Packet { timestamp: Some(offset_ns), sequence_id: MAIN_SEQUENCE, ..Packet::default() }
}

fn clocks(profile: &Profile) -> Option<proto::ClockSnapshot> {
    const REALTIME: u32 = 1;
    const BOOTTIME: u32 = 6;
    let unix = u64::try_from(profile.clock.unix_ns(0)?).ok()?;
    let clocks =
        [(BOOTTIME, 0), (REALTIME, unix)].map(|(id, timestamp)| proto::Clock { id, timestamp });
    Some(proto::ClockSnapshot { clocks: clocks.into() })
}

/// Perfetto has one name for a thread, so the last one wins.
fn processes(profile: &Profile) -> proto::ProcessTree {
    let threads: BTreeMap<_, _> =
        profile.threads.iter().map(|thread| (thread.tid, thread)).collect();
    let mut tree = proto::ProcessTree::default();
    for thread in threads.into_values().filter(|thread| thread.tid != 0) {
        let name = thread.comm.clone();
        if thread.tid == thread.pid {
            tree.processes.push(proto::Process { pid: thread.pid, cmdline: name.clone() });
        }
        tree.threads.push(proto::Thread { tid: thread.tid, name, tgid: thread.pid });
    }
    tree
}

/// Tracks for spans, triggers, lost data and the worst waits.
fn annotations(selection: &Selection) -> Vec<Packet> {
    const BEGIN: u32 = 1;
    const END: u32 = 2;
    const INSTANT: u32 = 3;
    // Slices on one track must nest, so each track lists where its lanes end.
    let mut lanes = BTreeMap::<String, Vec<(u64, u64)>>::new();
    let mut packets = Vec::new();
    for note in super::episodes::with_annotations(selection) {
        let lanes = lanes.entry(note.kind.clone()).or_default();
        let lane = lanes.iter().position(|&(_, end)| end <= note.from_ns).unwrap_or_else(|| {
            let uuid = packets.len() as u64 + 1;
            let track_descriptor =
                Some(TrackDescriptor { uuid, name: note.kind.clone(), counter: None });
            packets.push(Packet { track_descriptor, ..packet(0) });
            lanes.push((uuid, 0));
            lanes.len() - 1
        });
        lanes[lane].1 = note.to_ns;
        let event = |kind, at, name| Packet {
            track_event: Some(TrackEvent { kind, track_uuid: lanes[lane].0, name, value: None }),
            ..packet(at)
        };
        if note.to_ns > note.from_ns {
            packets.extend([
                event(BEGIN, note.from_ns, Some(note.text.clone())),
                event(END, note.to_ns, None),
            ]);
        } else {
            packets.push(event(INSTANT, note.from_ns, Some(note.text.clone())));
        }
    }
    packets
}
