//! System calls: entries paired with exits, as lines or as a summary.

mod arguments;
mod call;
mod descriptors;
mod function;
mod pairing;
mod pointees;
mod summary;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

pub use call::Call;
pub use function::FunctionCall;
pub use pairing::{Item, Pairing};
pub use summary::Summary;

use serde::Serialize;
use stackwire_profile::text::printable;
use stackwire_profile::{Profile, StackId, syscalls};

use crate::query::filter::Scope;
use crate::query::moment::Clock;
use crate::text::script::Script;

/// What a call has in place of a tracepoint's fields. They are streamed, and sorted as those are.
#[derive(Serialize)]
struct Fields {
    args: Vec<serde_json::Value>,
    decoded: Vec<String>,
    duration_ns: Option<u64>,
    errno: Option<&'static str>,
    files: BTreeMap<i32, Option<String>>,
    name: Cow<'static, str>,
    number: u32,
    result: Option<i64>,
}

fn fields(call: &Call) -> Fields {
    let files = call.files.iter().chain(&call.made);
    Fields {
        args: call.raw(),
        decoded: call.decoded(),
        duration_ns: call.duration_ns(),
        errno: call.errno().and_then(syscalls::errno).map(|(name, _)| name),
        files: files
            .map(|(number, file)| (*number, file.path().map(|it| it.to_string())))
            .collect(),
        name: call.name(),
        number: call.entry.number,
        result: call.exit.map(|(_, result)| result),
    }
}

/// As JSON unless there is a clock to show.
pub fn write_items(
    out: &mut impl Write,
    profile: &Profile,
    items: &[Item],
    clock: Option<Clock>,
) -> io::Result<()> {
    let mut script = clock.map_or(Script::json(profile), |clock| Script::text(profile, clock));
    for Item { sample: entry, call, function } in items {
        let (text, clock) = match (call, function, clock) {
            (Some(call), _, Some(clock)) => (call.text(), clock),
            (_, Some(function), Some(clock)) => (function.text(profile), clock),
            _ => {
                match (call, function) {
                    (Some(call), _) => script.write_json(out, entry, fields(call))?,
                    (_, Some(function)) => {
                        script.write_json(out, entry, function.fields(profile))?
                    }
                    _ => script.write(out, entry)?,
                }
                continue;
            }
        };
        let thread = profile.thread(entry);
        let (time, comm) = (clock.show(profile, entry.offset_ns), printable(&thread.comm));
        writeln!(out, "{time} {comm} {}/{} {text}", thread.pid, thread.tid)?;
        if entry.user_stack != StackId::EMPTY {
            script.write_stack(out, entry)?;
        }
    }
    Ok(())
}

/// `script` for a recording of `trace`.
pub fn write_recorded(
    out: &mut impl Write,
    profile: &Profile,
    scope: &Scope,
    clock: Option<Clock>,
) -> io::Result<()> {
    write_items(out, profile, &recorded(profile, scope), clock)
}

/// In the order in which they began. A call counts if any part of it is in the window.
pub fn recorded(profile: &Profile, scope: &Scope) -> Vec<Item> {
    let mut pairing = Pairing::default();
    let mut items = pairing.advance(profile, &profile.samples);
    items.extend(pairing.finish(profile));
    items.retain(|item| {
        let mut sample = item.sample;
        let end = sample.offset_ns.saturating_add(item.duration_ns().unwrap_or(0));
        sample.offset_ns = (*scope.window.start()).clamp(sample.offset_ns, end);
        scope.keeps(&sample)
    });
    items.sort_by_key(|item| item.sample.offset_ns);
    items
}
