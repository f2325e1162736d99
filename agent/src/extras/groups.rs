//! Events that the kernel puts on the PMU together.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Mutex;

use stackwire_protocol::attr::Attr;

use super::wanted::wanted;
use crate::events::Subject;
use crate::failure::{Result, lock};
use crate::opened;
use crate::sys::NO_GROUP;

/// An event of the plan, on one subject and CPU.
type Place = (u16, Subject, i32);

/// A group's members are always opened after its leader, so the last one of each place is open.
static LEADERS: Mutex<Vec<(Place, RawFd)>> = Mutex::new(Vec::new());

pub fn install() {
    opened::open_with(open);
}

fn open(subject: Subject, attr: &Attr, index: Option<u16>, cpu: i32) -> Result<Option<File>> {
    let place = (index.unwrap_or(u16::MAX), subject, cpu);
    subject.open(attr, cpu, leader_of(place)).inspect(|file| remember(place, file.as_ref()))
}

fn leader_of((event, subject, cpu): Place) -> RawFd {
    let leader = wanted().leaders.iter().find(|pair| pair.0 == event);
    let place = leader.map(|pair| (pair.1, subject, cpu));
    lock(&LEADERS).iter().find(|it| Some(it.0) == place).map_or(NO_GROUP, |it| it.1)
}

fn remember(place: Place, opened: Option<&File>) {
    if wanted().leaders.iter().any(|pair| pair.1 == place.0) {
        let mut leaders = lock(&LEADERS);
        leaders.retain(|it| it.0 != place);
        leaders.extend(opened.map(|file| (place, file.as_raw_fd())));
    }
}
