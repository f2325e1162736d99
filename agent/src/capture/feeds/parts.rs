//! Cutting a detached capture into parts, each of which can be read when those before it are gone.

use stackwire_stream::codec::Encoder;
use stackwire_stream::record::{SideBand, SideBandKind};

use super::job::Members;
use crate::capture::known::Known;
use crate::extras::store;

/// Updates seldom touch these, and they would crowd out the job's own.
const SYSTEM_FOLDERS: [&[u8]; 3] = [b"/lib", b"/usr/lib", b"["];

pub struct Parts(Known);

impl Parts {
    pub fn start() -> Self {
        store::start_part(0, 0, Vec::new());
        Self(Known::default())
    }

    pub fn follow(&mut self, side_band: &SideBand, members: &Members) {
        use SideBandKind::*;
        match &side_band.kind {
            Map(map) if members.has(map.pid) && !is_of_system(&map.path) => {
                map.file.into_iter().for_each(store::keep_file);
            }
            // A process that joins by its name may have mapped its program already.
            Job { pids, .. } => self.0.all().for_each(|known| match &known.kind {
                Map(map) if pids.contains(&map.pid) && !is_of_system(&map.path) => {
                    map.file.into_iter().for_each(store::keep_file);
                }
                _ => {}
            }),
            Map(_) | Comm { .. } | Fork { .. } | Exit { .. } | File(_) | Begin | Clock { .. } => {}
            _ => return,
        }
        self.0.apply(side_band.clone(), false);
    }

    pub fn start_next(&self, time: u64, samples: u64) {
        let (mut encoder, mut state) = (Encoder::new(0), Vec::new());
        for side_band in self.0.all() {
            encoder.side_band(side_band);
            if encoder.is_full() {
                state.extend(encoder.take_chunk());
            }
        }
        state.extend(encoder.end_segment());
        store::start_part(time, samples, state);
    }
}

fn is_of_system(path: &[u8]) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}
