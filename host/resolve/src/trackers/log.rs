//! From the kernel's log to instants.

use std::sync::Arc;

use stackwire_profile::text::lossless;
use stackwire_profile::units::counted;
use stackwire_profile::{Instant, Metadata, Origin, Profile, WarningCode};
use stackwire_stream::kind::Kind;

use super::{Lost, News, Scene, Tracker};

const LOG: &Origin = &Origin { title: "Kernel log", event: Some("log") };
/// As `dmesg` names them.
const LEVELS: [&str; 8] = ["emerg", "alert", "crit", "err", "warn", "notice", "info", "debug"];

struct Log {
    levels: [Arc<str>; 8],
    lost: u64,
    is_recorded: bool,
}

pub fn start(metadata: &Metadata) -> Option<Box<dyn Tracker>> {
    let is_recorded = metadata.named_tracks.iter().any(|name| LOG.event == Some(name));
    Some(Box::new(Log { levels: LEVELS.map(Arc::from), lost: 0, is_recorded }))
}

impl Tracker for Log {
    fn follow(&mut self, news: News, scene: &mut Scene) {
        match news {
            // A boot's earlier lines belong to it, though they cannot have their own times.
            _ if !scene.has_begun && !scene.profile.metadata.boot => {}
            News::Note { kind: Kind::LOG, bytes, .. } if let Some((level, text)) = parse(bytes) => {
                let (offset_ns, fields) = (scene.now, vec![("level", self.levels[level].clone())]);
                scene.profile.duration_ns = scene.profile.duration_ns.max(offset_ns);
                let text = lossless(&text).into();
                let instant = Instant { offset_ns, origin: LOG, thread: None, text, fields };
                scene.profile.instants.push(instant);
                self.is_recorded = true;
            }
            News::Lost { what: Lost::Notes(Kind::LOG), count, .. } => {
                self.lost = self.lost.saturating_add(count)
            }
            _ => {}
        }
    }

    fn conclude(&mut self, profile: &mut Profile) {
        if self.lost > 0 {
            let message = format!(
                "the kernel logged faster than its log could be read, sent or kept, so the log lacks \
                 {}. Have it log less, boot it with a larger log_buf_len, or use a faster link.",
                counted(self.lost, "line")
            );
            super::warn(profile, WarningCode::LostLog, message);
        }
    }

    fn finish(self: Box<Self>, profile: &mut Profile) {
        profile.origins.extend(self.is_recorded.then_some(LOG));
    }
}

/// A record is `PRIORITY,...;TEXT`. In its text, the kernel spells each odd byte as `\xNN`.
fn parse(record: &[u8]) -> Option<(usize, Vec<u8>)> {
    let (head, text) = str::from_utf8(record).ok()?.lines().next()?.split_once(';')?;
    let priority: usize = head.split(',').next()?.parse().ok()?;
    let mut pieces = text.split("\\x");
    let mut bytes = Vec::from(pieces.next()?);
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some((priority % LEVELS.len(), bytes))
}

#[cfg(test)]
mod tests {
    use stackwire_stream::record::{Loss, SideBandKind};

    use super::*;
    use crate::testing::resolved;

    #[test]
    fn a_line_from_before_the_start_is_kept_only_in_a_boot_and_an_empty_log_is_still_there() {
        use stackwire_stream::record::{Record, SideBand};
        for boot in [false, true] {
            let early = [(1, Kind::LOG.note(0, "6,1,1,-;early".into())), (2, SideBandKind::Begin)];
            let records = early.map(|(time, kind)| Record::SideBand(SideBand { time, kind }));
            let metadata = Metadata { boot, named_tracks: vec!["log".into()], ..<_>::default() };
            let profile = crate::testing::resolved_records(metadata, records);
            assert_eq!((profile.instants.len(), profile.origins), (boot.into(), vec![LOG]));
        }
    }

    #[test]
    fn each_line_has_its_level_its_time_and_its_own_bytes_and_losses_are_counted() {
        let line = |text: &str| Kind::LOG.note(0, text.into());
        let lost =
            SideBandKind::Lost { since: 1, cpu: None, what: Loss::Notes(Kind::LOG), count: 7 };
        let lines = [
            line("3,41,5120007,-;mmc0: timeout; retrying\n"),
            lost,
            line("12,49,5120100,-,caller=T7;caf\\xc3\\xa9 \\x5cx41\\x0asecond"),
        ];
        let profile = resolved(Metadata::default(), lines);
        let found = profile.instants.iter().map(|it| (it.offset_ns, &*it.fields[0].1, &*it.text));
        let expected = [(1, "err", "mmc0: timeout; retrying"), (3, "warn", "café \\x41\nsecond")];
        assert_eq!(Vec::from_iter(found), expected);
        assert!(profile.health.warnings[0].message.contains("the log lacks 7 lines"));
        assert_eq!(profile.gaps.lost(), 0);
    }
}
