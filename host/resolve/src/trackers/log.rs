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
}

pub fn start(_: &Metadata) -> Option<Box<dyn Tracker>> {
    Some(Box::new(Log { levels: LEVELS.map(Arc::from), lost: 0 }))
}

impl Tracker for Log {
    fn follow(&mut self, news: News, scene: &mut Scene) {
        match news {
            News::Note { kind: Kind::LOG, bytes, .. } if let Some((level, text)) = parse(bytes) => {
                let (offset_ns, fields) = (scene.now, vec![("level", self.levels[level].clone())]);
                scene.profile.duration_ns = scene.profile.duration_ns.max(offset_ns);
                let text = lossless(&text).into();
                let instant = Instant { offset_ns, origin: LOG, thread: None, text, fields };
                scene.profile.instants.push(instant);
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
                "the kernel logged faster than its log could be read or sent, so it lacks {}. Boot \
                 with a larger log_buf_len, or use a faster link or --hold.",
                counted(self.lost, "line")
            );
            super::warn(profile, WarningCode::LostLog, message);
        }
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
        assert!(profile.health.warnings[0].message.contains("it lacks 7 lines"));
        assert_eq!(profile.gaps.lost(), 0);
    }
}
