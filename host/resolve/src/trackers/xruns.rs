//! From the agent's notes of xruns to their rows, and to instants.

use stackwire_profile::{Instant, Metadata, Origin, Profile, Role, Xrun, units};
use stackwire_stream::kind::{Kind, direction, split_numbers};

use super::{News, Scene, Tracker};

struct Xruns;

pub fn start(metadata: &Metadata) -> Option<Box<dyn Tracker>> {
    metadata.event_with(Role::SoundCall).map(|_| Box::new(Xruns) as _)
}

impl Tracker for Xruns {
    fn follow(&mut self, news: News, scene: &mut Scene) {
        let News::Note { kind: Kind::XRUN, tid, bytes } = news else { return };
        let Some(([pid, noticed, since, way], _)) = split_numbers(bytes) else { return };
        let (is_capture, what) = match u8::try_from(way) {
            Ok(direction::PLAYBACK) => (Some(false), "an underrun"),
            Ok(direction::CAPTURE) => (Some(true), "an overrun"),
            _ => (None, "an xrun"),
        };
        let offset_ns = scene.now.saturating_sub(noticed);
        let since_ns = scene.now.saturating_sub(since).min(offset_ns);
        let thread = scene.thread(pid as u32, tid);
        let profile = &mut *scene.profile;
        let text = format!(
            "{} ({tid}) had {what}, {} after it last served the device in time",
            profile.threads[thread as usize].comm,
            units::duration(offset_ns - since_ns)
        );
        profile.duration_ns = profile.duration_ns.max(offset_ns);
        profile.xruns.push(Xrun { offset_ns, thread, since_ns, is_capture });
        profile.instants.push(Instant {
            offset_ns,
            origin: Origin::XRUN,
            thread: Some(thread),
            text: text.into(),
            fields: Vec::new(),
        });
    }

    fn finish(self: Box<Self>, profile: &mut Profile) {
        profile.origins.push(Origin::XRUN);
    }
}
