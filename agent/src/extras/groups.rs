//! Events that the kernel puts on the PMU together.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Mutex;

use crate::events::Subject;
use crate::failure::lock;
use crate::sys::NO_GROUP;

/// An event of the plan, on one subject and CPU.
type Place = (u16, Subject, i32);

/// A group's members are always opened after its leader, so the last one of each place is open.
static LEADERS: Mutex<Vec<(Place, RawFd)>> = Mutex::new(Vec::new());

pub fn leader_of((event, subject, cpu): Place) -> RawFd {
    let leader = super::wanted().leaders.iter().find(|pair| pair.0 == event);
    let place = leader.map(|pair| (pair.1, subject, cpu));
    lock(&LEADERS).iter().find(|it| Some(it.0) == place).map_or(NO_GROUP, |it| it.1)
}

pub fn remember(place: Place, opened: Option<&File>) {
    if super::wanted().leaders.iter().any(|pair| pair.1 == place.0) {
        let mut leaders = lock(&LEADERS);
        leaders.retain(|it| it.0 != place);
        leaders.extend(opened.map(|file| (place, file.as_raw_fd())));
    }
}

/// As [`crate::opened::Event::read`], for a leader that gives its whole group.
pub fn read_leader(file: &File) -> Option<[u64; 4]> {
    let mut words = [[0; 8]; 64];
    nix::unistd::read(file, words.as_flattened_mut()).ok()?;
    let [_count, enabled, running, value, id, ..] = words.map(u64::from_ne_bytes);
    Some([value, enabled, running, id])
}
