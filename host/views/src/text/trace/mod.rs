//! System calls: entries paired with exits, as lines or as a summary.

mod call;
mod pairing;
mod summary;

use std::io::{self, Write};

pub use call::Call;
pub use pairing::{Item, Pairing};
pub use summary::Summary;

use stackwire_profile::text::printable;
use stackwire_profile::{Profile, StackId};

use crate::query::filter::Scope;
use crate::query::moment::Clock;
use crate::text::script::Script;

/// As JSON unless there is a clock to show.
pub fn write_items(
    out: &mut impl Write,
    profile: &Profile,
    items: &[Item],
    clock: Option<Clock>,
) -> io::Result<()> {
    let mut script = clock.map_or(Script::json(profile), |clock| Script::text(profile, clock));
    for item in items {
        match (item, clock) {
            (Item::Other(sample), _) => script.write(out, sample)?,
            (Item::Call(call), None) => {
                script.write_json(out, &call.entry, call.fields(profile))?
            }
            (Item::Call(call), Some(clock)) => {
                let (entry, thread) = (&call.entry, profile.thread(&call.entry));
                let (time, comm) = (clock.show(profile, entry.offset_ns), printable(&thread.comm));
                writeln!(
                    out,
                    "{time} {comm} {}/{} {}",
                    thread.pid,
                    thread.tid,
                    call.text(profile)
                )?;
                if entry.user_stack != StackId::EMPTY {
                    script.write_stack(out, entry)?;
                }
            }
        }
    }
    Ok(())
}

/// `script` for a recording of `trace`. A call counts if any part of it is in the window.
pub fn write_recorded(
    out: &mut impl Write,
    profile: &Profile,
    scope: &Scope,
    clock: Option<Clock>,
) -> io::Result<()> {
    let mut pairing = Pairing::default();
    let mut items = pairing.advance(profile, &profile.samples);
    items.extend(pairing.finish());
    items.retain(|item| {
        let mut sample = *item.sample();
        if let Item::Call(call) = item {
            let end = sample.offset_ns + call.duration_ns().unwrap_or(0);
            sample.offset_ns = (*scope.window.start()).clamp(sample.offset_ns, end);
        }
        scope.keeps(&sample)
    });
    items.sort_by_key(|item| item.sample().offset_ns);
    write_items(out, profile, &items, clock)
}
