//! Telling the host what processes have mapped and what their threads are called.
//!
//! A mapping's record names its file, which must be opened for that. So these records are written
//! by way of an errand. Forks, exits and names go the same way, to stay in order with them.

use std::sync::OnceLock;

use stackwire_protocol::message::Job;
use stackwire_stream::record::{EVERY_PROCESS, Loss, Mapping, SideBand, SideBandKind};

use super::errands::Found;
use super::generators;
use crate::files;
use crate::procfs::{self, Area, FileId};

static FOLLOWER: OnceLock<fn(&SideBand)> = OnceLock::new();

/// It sees these records on the errands' thread, in order with the other errands there.
pub fn follow_with(follower: fn(&SideBand)) {
    let _ = FOLLOWER.set(follower);
}

fn tell_follower(side_band: &SideBand) {
    FOLLOWER.get().into_iter().for_each(|follow| follow(side_band));
}

pub fn mapping(pid: u32, area: &Area, file: Option<u32>) -> SideBandKind {
    let Area { start, len, offset, .. } = *area;
    SideBandKind::Map(Mapping { pid, start, len, offset, path: area.path.to_vec().into(), file })
}

/// The errand for a record. `file_id` is that of a mapping's file.
pub fn complete(mut side_band: SideBand, file_id: Option<FileId>, found: &mut Vec<Found>) {
    match side_band.kind {
        SideBandKind::Map(Mapping { pid, start, len, offset, ref path, ref mut file }) => {
            let area = Area { pid, start, len, offset, file_id, path };
            *file = identify(&area, side_band.time, found);
        }
        SideBandKind::Comm { pid, exec: true, .. } => files::let_go(Some(pid)),
        SideBandKind::Exit { pid, tid } if pid == tid => files::let_go(Some(pid)),
        // Any exit may be among them. The scan that follows finds who is left.
        SideBandKind::Lost { what: Loss::Tracking, .. } => files::let_go(None),
        _ => {}
    }
    tell_follower(&side_band);
    found.push(Found::Passed(side_band));
}

fn identify(area: &Area, time: u64, found: &mut Vec<Found>) -> Option<u32> {
    let (file, news) = files::identify(area).unzip();
    generators::notice(area, file.is_some(), time != 0);
    if let Some(Some(news)) = news {
        found.push(Found::New(SideBand { time, kind: SideBandKind::File(news) }));
    }
    file
}

/// The errand for what is there already. Without `pids`, of all processes.
pub fn scan(time: u64, pids: Option<Vec<u32>>, found: &mut Vec<Found>) {
    let tell = |side_band, found: &mut Vec<Found>| {
        tell_follower(&side_band);
        found.push(Found::New(side_band));
    };
    let report = |pid, area: &Area, found: &mut Vec<Found>| {
        tell(SideBand { time, kind: mapping(pid, area, identify(area, time, found)) }, found);
    };
    // 32-bit ARM's helper page belongs to no process, so no record ever mentions it.
    procfs::executable_areas(std::process::id(), &mut |area| {
        if area.path == b"[vectors]" {
            report(EVERY_PROCESS, &area, found);
        }
    });
    for pid in pids.unwrap_or_else(procfs::processes) {
        for tid in procfs::threads(pid) {
            let name = procfs::comm(tid);
            if !name.is_empty() {
                let kind = SideBandKind::Comm { pid, tid, name: name.into(), exec: false };
                tell(SideBand { time, kind }, found);
            }
        }
        procfs::executable_areas(pid, &mut |area| report(pid, &area, found));
    }
}

/// With processes or threads named, a command only sets the time.
pub fn job(job: &Job, command: Option<u32>) -> SideBandKind {
    let (mut pids, tids) = (job.pids.clone(), job.tids.clone());
    pids.extend(command.filter(|_| job.pids.is_empty() && tids.is_empty()));
    SideBandKind::Job { pids, tids }
}
