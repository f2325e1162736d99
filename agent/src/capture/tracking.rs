//! Telling the host what processes have mapped and what their threads are called.

use stackwire_protocol::message::Job;
use stackwire_stream::record::{EVERY_PROCESS, Mapping, SideBandKind};

use super::stream::Stream;
use crate::files;
use crate::procfs::{self, Area};

pub fn report_area(stream: &mut Stream, time: u64, area: &Area) {
    report_area_of(area.pid, stream, time, area);
}

fn report_area_of(pid: u32, stream: &mut Stream, time: u64, area: &Area) {
    let (file, news) = files::identify(area).unzip();
    stream.generators.notice(area, file.is_some(), time != 0);
    if let Some(Some(news)) = news {
        stream.side_band(time, SideBandKind::File(news));
    }
    let Area { start, len, offset, .. } = *area;
    let path = area.path.to_vec().into();
    stream.side_band(time, SideBandKind::Map(Mapping { pid, start, len, offset, path, file }));
}

/// Reports what is there already, of which the kernel says nothing.
pub fn scan(stream: &mut Stream, time: u64, tracked: &Job) {
    // 32-bit ARM's helper page belongs to no process, so no record ever mentions it.
    procfs::executable_areas(std::process::id(), &mut |area| {
        if area.path == b"[vectors]" {
            report_area_of(EVERY_PROCESS, stream, time, &area);
        }
    });
    let pids = if tracked.whole_system { procfs::processes() } else { tracked.pids.clone() };
    for pid in pids {
        for tid in procfs::threads(pid) {
            let name = procfs::comm(tid);
            if !name.is_empty() {
                stream.side_band(
                    time,
                    SideBandKind::Comm { pid, tid, name: name.into(), exec: false },
                );
            }
        }
        procfs::executable_areas(pid, &mut |area| report_area(stream, time, &area));
    }
}

/// With processes or threads named, a command only sets the time.
pub fn job(job: &Job, command: Option<u32>) -> SideBandKind {
    let (mut pids, tids) = (job.pids.clone(), job.tids.clone());
    pids.extend(command.filter(|_| job.pids.is_empty() && tids.is_empty()));
    SideBandKind::Job { pids, tids }
}
