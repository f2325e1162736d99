//! Every sample and event, in time order.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::Serialize;
use stackwire_profile::text::printable;
use stackwire_profile::{
    Context, End, Fields, Frame, Instant, LocationId, Profile, Sample, StackSource,
};

use crate::json::{self, Thread};
use crate::query::filter::Scope;
use crate::query::frames::{attributed, marker};
use crate::query::moment::Clock;
use crate::query::selection::Owner;
use crate::text::script_fields::{Field, FieldSet};

/// A sample in JSON, but for its frames. It is streamed, so its keys have this order.
#[derive(Serialize)]
struct Record<'a, F> {
    offset_ns: u64,
    time_ns: Option<i64>,
    pid: Option<u32>,
    tid: Option<u32>,
    comm: Option<&'a str>,
    cpu: Option<u16>,
    event: &'a str,
    period: u64,
    context: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    interrupted: Option<Thread<'a>>,
    fields: F,
    stack_source: &'static str,
    end: &'static str,
}

/// Writes samples, rendering each location only once.
pub struct Script<'a> {
    profile: &'a Profile,
    rendered: FxHashMap<LocationId, Vec<u8>>,
    /// The start of the JSON line at hand, kept for its capacity.
    head: Vec<u8>,
    /// None for JSON.
    clock: Option<Clock>,
    pub fields: FieldSet,
    /// Give only the leaf, on the sample's own line.
    pub hides_callers: bool,
}

impl<'a> Script<'a> {
    pub fn json(profile: &'a Profile) -> Self {
        Self {
            profile,
            rendered: FxHashMap::default(),
            head: Vec::new(),
            clock: None,
            fields: FieldSet::ALL,
            hides_callers: false,
        }
    }

    pub fn text(profile: &'a Profile, clock: Clock) -> Self {
        Self { clock: Some(clock), ..Self::json(profile) }
    }

    pub fn write_all(&mut self, out: &mut impl Write, scope: &Scope) -> io::Result<()> {
        let mut instants =
            self.profile.instants.iter().filter(|it| scope.keeps_instant(it)).peekable();
        for sample in self.profile.samples.iter().filter(|sample| scope.keeps(sample)) {
            while let Some(instant) = instants.next_if(|it| it.offset_ns < sample.offset_ns) {
                self.write_instant(out, instant)?;
            }
            self.write(out, sample)?;
        }
        instants.try_for_each(|instant| self.write_instant(out, instant))
    }

    /// As an event without a CPU or a stack, whose last field is its text.
    fn write_instant(&mut self, out: &mut impl Write, instant: &Instant) -> io::Result<()> {
        let (profile, offset_ns, fields) = (self.profile, instant.offset_ns, self.fields);
        let thread = instant.thread.map(|thread| &profile.threads[thread as usize]);
        let event = instant.origin.event.unwrap_or_default();
        let all = instant
            .fields
            .iter()
            .map(|(name, value)| (*name, value))
            .chain([("text", &instant.text)]);
        let Some(clock) = self.clock else {
            let record = Record {
                offset_ns,
                time_ns: profile.clock.unix_ns(offset_ns),
                pid: thread.map(|thread| thread.pid),
                tid: thread.map(|thread| thread.tid),
                comm: thread.map(|thread| thread.comm.as_str()),
                cpu: None,
                event,
                period: 0,
                context: None,
                interrupted: None,
                fields: Fields::from_iter(all.map(|(name, value)| (name.into(), (**value).into()))),
                stack_source: StackSource::Sampled.name(),
                end: End::NotRecorded.name(),
            };
            self.write_head(out, &record)?;
            return out.write_all(b"]}\n");
        };
        let head = [
            fields.has(Field::Comm).then(|| thread.map_or("[system]", |it| &it.comm).into()),
            fields.has(Field::Time).then(|| clock.show(profile, offset_ns) + ":"),
            fields.has(Field::Event).then(|| format!("{event}:")),
        ];
        let rest =
            all.filter(|_| fields.has(Field::Trace)).map(|(name, it)| format!("{name}={it}"));
        let line = Vec::from_iter(head.into_iter().flatten().chain(rest)).join(" ");
        let has_blank_lines = fields.has_frames() && !self.hides_callers;
        writeln!(out, "{}{}", printable(&line), if has_blank_lines { "\n" } else { "" })
    }

    pub fn write(&mut self, out: &mut impl Write, sample: &Sample) -> io::Result<()> {
        let sample = attributed(sample);
        match self.clock {
            Some(clock) => self.write_text(out, &sample, clock),
            None => self.write_json(out, &sample, self.profile.fields(&sample)),
        }
    }

    pub fn write_json(
        &mut self,
        out: &mut impl Write,
        sample: &Sample,
        fields: impl Serialize,
    ) -> io::Result<()> {
        let (profile, thread) = (self.profile, self.profile.thread(sample));
        let owner = sample.interrupt().is_none().then_some(thread);
        let record = Record {
            offset_ns: sample.offset_ns,
            time_ns: profile.clock.unix_ns(sample.offset_ns),
            pid: owner.map(|thread| thread.pid),
            tid: owner.map(|thread| thread.tid),
            comm: owner.map(|thread| thread.comm.as_str()),
            cpu: Some(sample.cpu),
            event: &profile.event(sample).name,
            period: sample.period,
            context: sample.context.map(Context::name),
            interrupted: owner.is_none().then(|| thread.into()),
            fields,
            stack_source: sample.stack_source.name(),
            end: sample.end.name(),
        };
        self.write_head(out, &record)?;
        self.write_frames(out, sample, b",", |out, frame| {
            Ok(serde_json::to_writer(out, &json::Frame::from(frame))?)
        })?;
        out.write_all(b"]}\n")
    }

    /// A JSON line, up to its first frame.
    fn write_head(
        &mut self,
        out: &mut impl Write,
        record: &Record<impl Serialize>,
    ) -> io::Result<()> {
        self.head.clear();
        serde_json::to_writer(&mut self.head, record)?;
        self.head.pop();
        self.head.extend(br#","frames":["#);
        out.write_all(&self.head)
    }

    fn write_text(
        &mut self,
        out: &mut impl Write,
        sample: &Sample,
        clock: Clock,
    ) -> io::Result<()> {
        let (profile, owner, fields) = (self.profile, Owner::of(sample), self.fields);
        let ids = owner.ids(profile).map(|(pid, tid)| {
            let ids =
                [(Field::Pid, pid), (Field::Tid, tid)].into_iter().filter(|id| fields.has(id.0));
            ids.map(|id| id.1.to_string()).collect::<Vec<_>>().join("/")
        });
        let mut words = vec![
            fields.has(Field::Comm).then(|| owner.name(profile).into()),
            ids.filter(|ids| !ids.is_empty()),
            fields.has(Field::Cpu).then(|| format!("[{:03}]", sample.cpu)),
            fields.has(Field::Time).then(|| clock.show(profile, sample.offset_ns) + ":"),
            fields.has(Field::Period).then(|| sample.period.to_string()),
            fields.has(Field::Event).then(|| format!("{}:", profile.event(sample).name)),
        ];
        for (name, value) in profile.fields(sample).into_iter().filter(|_| fields.has(Field::Trace))
        {
            let value = value.as_str().map_or_else(|| value.to_string(), String::from);
            words.push(Some(format!("{name}={value}")));
        }
        let leaf =
            profile.frames(sample).next().filter(|_| self.hides_callers && fields.has_frames());
        words.push(leaf.map(|leaf| frame_line(&leaf, fields)));
        writeln!(out, "{}", printable(&words.into_iter().flatten().collect::<Vec<_>>().join(" ")))?;
        if self.hides_callers || !fields.has_frames() {
            Ok(())
        } else {
            self.write_stack(out, sample)
        }
    }

    pub fn write_stack(&mut self, out: &mut impl Write, sample: &Sample) -> io::Result<()> {
        let fields = self.fields;
        self.write_frames(out, sample, b"", |out, frame| {
            writeln!(out, "\t{}", frame_line(&frame, fields))
        })?;
        if let Some(marker) = marker(sample).filter(|_| sample.end.has_user_stack()) {
            writeln!(out, "\t{:16} {marker}", "")?;
        }
        writeln!(out)
    }

    fn write_frames(
        &mut self,
        out: &mut impl Write,
        sample: &Sample,
        separator: &[u8],
        render: impl Fn(&mut Vec<u8>, Frame) -> io::Result<()>,
    ) -> io::Result<()> {
        let (stacks, mut skipped) = (&self.profile.stacks, separator.len());
        for location in stacks.walk(sample.kernel_stack).chain(stacks.walk(sample.user_stack)) {
            let bytes = self.rendered.entry(location).or_default();
            if bytes.is_empty() {
                stacks.frames_at(location).try_for_each(|frame| {
                    bytes.extend(separator);
                    render(bytes, frame)
                })?;
            }
            // Each frame has a separator before it, and the first must lose its own.
            if let Some(frames) = bytes.get(skipped..) {
                out.write_all(frames)?;
                skipped = 0;
            }
        }
        Ok(())
    }
}

/// A frame as one printable line: address, function, module and place.
fn frame_line(frame: &Frame, fields: FieldSet) -> String {
    let place =
        frame.symbol.file.as_ref().zip(frame.symbol.line).filter(|_| fields.has(Field::Srcline));
    let words = [
        fields.has(Field::Ip).then(|| format!("{:16x}", frame.location.address)),
        fields
            .has(Field::Sym)
            .then(|| frame.symbol.function.as_deref().unwrap_or("[unknown]").into()),
        fields.has(Field::Dso).then(|| format!("({})", frame.module.path)),
        place.map(|(file, number)| format!("{file}:{number}")),
        (frame.inlined && fields.has(Field::Sym)).then(|| "[inlined]".into()),
    ];
    printable(&words.into_iter().flatten().collect::<Vec<_>>().join(" ")).into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use stackwire_profile::End;
    use stackwire_profile::examples::Builder;

    use super::*;
    use crate::query::filter::Filter;
    use crate::testing::written;

    fn script(mut script: Script) -> String {
        let scope = Filter::default().scope(script.profile).unwrap();
        written(|out| script.write_all(out, &scope))
    }

    #[test]
    fn json_lists_frames_leaf_first_with_inlined_ones_marked() {
        let profile = Builder::new().add("main>helper;vfs_read_[k]", 1).add("", 1).finish();
        let text = script(Script::json(&profile));
        let lines: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
        let frames = lines[0]["frames"].as_array().unwrap().iter();
        let frames: Vec<_> =
            frames.map(|f| json!([f["function"], f["inlined"], f["kernel"]])).collect();
        let expected =
            json!([["vfs_read", false, true], ["helper", true, false], ["main", false, false]]);
        assert_eq!(json!(frames), expected);
        assert_eq!(lines[0]["time_ns"], 1_488_124_550_000_000_000i64);
        assert_eq!(lines[1]["frames"], json!([]));
    }

    #[test]
    fn interrupt_keeps_its_kernel_stack_and_is_not_blamed_on_the_process() {
        let mut builder = Builder::new();
        builder.add("main;igmp_send_[k]", 1).last().context = Some(Context::Softirq);
        let profile = builder.finish();
        let line: Value = script(Script::json(&profile)).parse().unwrap();
        assert_eq!((&line["pid"], &line["interrupted"]["comm"]), (&Value::Null, &json!("app")));
        assert_eq!(line["frames"].as_array().unwrap().len(), 1);
        let text = script(Script::text(&profile, Clock::Unix));
        assert!(text.starts_with("[softirq] [000] 1488124550.000000:"), "{text}");
        assert!(!text.contains("main"), "{text}");
    }

    #[test]
    fn text_marks_a_short_stack_with_its_reason() {
        let mut builder = Builder::new();
        builder.add("deep", 1).last().end = End::Truncated;
        let text = script(Script::text(&builder.finish(), Clock::Offset));
        assert!(text.ends_with("[incomplete: truncated]\n\n"), "{text}");
    }
}
