//! The Firefox Profiler's processed format. It upgrades this version when it loads the file.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};
use stackwire_profile::{ModuleId, Profile};

use super::Annotation;
use super::paths::{Site, sites};
use crate::query::numbering::Numbering;
use crate::query::selection::{Owner, Selection, Series, Weighted};
use crate::query::tracks::{Excerpt, excerpts};
use crate::query::tree::{Kind, PathKey, path_key};

const PROCESSED_VERSION: u32 = 55;
const GECKO_VERSION: u32 = 24;
const CATEGORIES: [(&str, &str); 3] = [("Other", "grey"), ("User", "yellow"), ("Kernel", "orange")];
const LIBRARY_RESOURCE: u32 = 1;
const COUNTERS_PID: &str = "board";

pub fn write(out: &mut impl Write, selection: &Selection, title: &str) -> io::Result<()> {
    let profile = selection.profile;
    let libs = profile.stacks.modules().iter().map(|module| {
        json!({
            "name": module.name(), "path": module.path, "debugName": module.name(),
            "debugPath": module.path, "breakpadId": "", "codeId": module.build_id, "arch": null,
        })
    });
    let libs: Value = libs.collect();
    write!(
        out,
        r#"{{"meta":{},"libs":{libs},"pages":[],"counters":{},"threads":["#,
        meta(profile, title),
        counters(selection)
    )?;

    // Threads are written one at a time, to bound memory. The first carries the markers.
    let (mut notes, mut separator) = (super::episodes::with_annotations(selection), "");
    for series in &selection.series {
        let mut by_owner = BTreeMap::<Owner, Vec<&Weighted>>::new();
        for weighted in &series.samples {
            by_owner.entry(weighted.owner()).or_default().push(weighted);
        }
        for (owner, samples) in by_owner {
            let mut tables = Tables::default();
            let mut thread = identity(selection, series, owner);
            thread["samples"] = tables.samples(profile, series, &samples);
            thread["markers"] = tables.markers(&std::mem::take(&mut notes));
            tables.finish(profile, &mut thread);
            out.write_all(std::mem::replace(&mut separator, ",").as_bytes())?;
            serde_json::to_writer(&mut *out, &thread)?;
        }
    }
    if !profile.tracks.is_empty() {
        let (mut tables, mut thread) = (Tables::default(), holder_of_counters());
        thread["samples"] =
            json!({"length": 0, "stack": [], "time": [], "weight": null, "weightType": "samples"});
        thread["markers"] = tables.markers(&notes);
        tables.finish(profile, &mut thread);
        write!(out, "{separator}{thread}")?;
    }
    writeln!(out, "]}}")
}

/// The viewer hangs each counter under a process's main thread. Ours has the last place.
fn counters(selection: &Selection) -> Value {
    let owners = |series: &Series| FxHashSet::from_iter(series.samples.iter().map(Weighted::owner));
    let holder: usize = selection.series.iter().map(|series| owners(series).len()).sum();
    let counter = |excerpt: &Excerpt| {
        let (label, points) = (excerpt.label_with_unit(), excerpt.points);
        let row = json!({"type": "value", "source": "count", "format": {"unit": "number"}, "label": label});
        json!({
            "name": excerpt.track.name,
            "category": "Board",
            "description": label,
            "pid": COUNTERS_PID,
            "mainThreadIndex": holder,
            "display": {
                "graphType": "line-rate", "unit": "", "color": "teal", "markerSchemaLocation": null,
                "sortWeight": 50, "label": label, "tooltipRows": [row],
            },
            "samples": {
                "length": points.len(),
                "time": column(points, |point| milliseconds(point.offset_ns)),
                "count": column(points, |point| point.value),
            },
        })
    };
    let all = excerpts(selection.profile, &selection.window);
    all.iter().filter(|excerpt| !excerpt.points.is_empty()).map(counter).collect()
}

fn holder_of_counters() -> Value {
    let mut thread = thread_named("Tracks", "Tracks", COUNTERS_PID, u32::MAX);
    thread["isMainThread"] = true.into();
    thread
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

fn meta(profile: &Profile, title: &str) -> Value {
    let hertz = profile.metadata.events.iter().find_map(|event| event.frequency).unwrap_or(1000);
    let categories = CATEGORIES
        .map(|(name, color)| json!({"name": name, "color": color, "subcategories": ["Other"]}));
    json!({
        "preprocessedProfileVersion": PROCESSED_VERSION,
        "version": GECKO_VERSION,
        "product": title,
        "oscpu": format!("Linux {} {}", profile.metadata.kernel, profile.metadata.arch),
        "startTime": profile.clock.unix_ns(0).unwrap_or(0) as f64 / 1e6,
        "interval": 1000.0 / hertz.max(1) as f64,
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
        "categories": categories,
        "markerSchema": [{
            "name": "Note",
            "display": ["marker-chart", "marker-table", "timeline-overview"],
            "chartLabel": "{marker.data.text}",
            "tableLabel": "{marker.data.text}",
            "fields": [{"key": "text", "label": "Details", "format": "string"}],
        }],
    })
}

/// Each event of a thread is a track of its own, because their samples cannot be added.
fn identity(selection: &Selection, series: &Series, owner: Owner) -> Value {
    let profile = selection.profile;
    let (pid, tid) = owner.ids(profile).unwrap_or_default();
    let leader = profile.threads.iter().rfind(|thread| thread.tid == pid && pid != 0);
    let mut name = owner.name(profile).to_owned();
    if selection.series.len() > 1 {
        name += &format!(" ({})", series.name);
    }
    let process = leader.map_or(owner.name(profile), |leader| &leader.comm);
    thread_named(&name, process, &pid.to_string(), tid)
}

fn thread_named(name: &str, process: &str, pid: &str, tid: u32) -> Value {
    json!({
        "name": name,
        "processName": process,
        "pid": pid,
        "tid": tid,
        // A process has one main track, and a renamed thread or a second event would replace it.
        "isMainThread": false,
        "processType": "default",
        "processStartupTime": 0,
        "processShutdownTime": null,
        "registerTime": 0,
        "unregisterTime": null,
        "pausedRanges": [],
    })
}

#[derive(Default)]
struct Tables {
    strings: Numbering<String>,
    sites: FxHashMap<Site, std::ops::Range<usize>>,
    frames: Vec<Frame>,
    /// A name, a file and a resource.
    functions: Numbering<(usize, Option<usize>, Option<usize>)>,
    resources: Numbering<ModuleId>,
    /// A prefix and a frame.
    stacks: Numbering<(Option<usize>, usize)>,
    paths: FxHashMap<PathKey, Option<usize>>,
}

struct Frame {
    function: usize,
    category: usize,
    address: i64,
    inline_depth: usize,
    line: Option<u32>,
}

impl Tables {
    fn samples(&mut self, profile: &Profile, series: &Series, samples: &[&Weighted]) -> Value {
        let stacks: Value = samples.iter().map(|weighted| self.stack(profile, weighted)).collect();
        let weights = || column(samples, |weighted| milliseconds(weighted.sample.period));
        json!({
            "length": samples.len(),
            "stack": stacks,
            "time": column(samples, |weighted| milliseconds(weighted.sample.offset_ns)),
            "weight": (!series.sampled).then(weights),
            "weightType": if series.sampled { "samples" } else { "tracing-ms" },
        })
    }

    fn stack(&mut self, profile: &Profile, weighted: &Weighted) -> Option<usize> {
        if let Some(&known) = self.paths.get(&path_key(weighted)) {
            return known;
        }
        let mut stack = None;
        for site in sites(profile, weighted) {
            for frame in self.frames_at(profile, site) {
                stack = Some(self.stacks.number((stack, frame)));
            }
        }
        self.paths.insert(path_key(weighted), stack);
        stack
    }

    fn frames_at(&mut self, profile: &Profile, site: Site) -> std::ops::Range<usize> {
        let frames = self.sites.entry(site).or_insert_with_key(|site| {
            let first = self.frames.len();
            for (inline_depth, call) in site.calls(profile).into_iter().enumerate() {
                let name = self.strings.number(call.name.into());
                let file = call.file.map(|file| self.strings.number(file.into()));
                let resource = call.module.map(|module| self.resources.number(module));
                self.frames.push(Frame {
                    function: self.functions.number((name, file, resource)),
                    category: [Kind::User, Kind::Kernel]
                        .iter()
                        .position(|&kind| kind == call.kind)
                        .map_or(0, |at| at + 1),
                    // The viewer keeps addresses in 31 bits.
                    address: call
                        .module
                        .and(i32::try_from(call.address).ok())
                        .map_or(-1, i64::from),
                    inline_depth,
                    line: call.line,
                });
            }
            first..self.frames.len()
        });
        frames.clone()
    }

    fn markers(&mut self, notes: &[Annotation]) -> Value {
        let names: Value =
            notes.iter().map(|note| self.strings.number(note.kind.clone())).collect();
        json!({
            "length": notes.len(),
            "name": names,
            "startTime": column(notes, |note| milliseconds(note.from_ns)),
            "endTime": column(notes, |note| milliseconds(note.to_ns)),
            // 0 is an instant, and 1 an interval.
            "phase": column(notes, |note| u8::from(note.to_ns > note.from_ns)),
            "category": column(notes, |_| 0),
            "data": column(notes, |note| json!({"type": "Note", "text": note.text})),
        })
    }

    fn finish(mut self, profile: &Profile, thread: &mut Value) {
        let (stacks, frames) = (&self.stacks.items, &self.frames);
        let (functions, resources) = (&self.functions.items, &self.resources.items);
        thread["stackTable"] = json!({
            "length": stacks.len(),
            "prefix": column(stacks, |stack| stack.0),
            "frame": column(stacks, |stack| stack.1),
        });
        thread["frameTable"] = json!({
            "length": frames.len(),
            "func": column(frames, |frame| frame.function),
            "category": column(frames, |frame| frame.category),
            "subcategory": column(frames, |_| 0),
            "address": column(frames, |frame| frame.address),
            "inlineDepth": column(frames, |frame| frame.inline_depth),
            "line": column(frames, |frame| frame.line),
            "column": column(frames, |_| ()),
            "nativeSymbol": column(frames, |_| ()),
            "innerWindowID": column(frames, |_| 0),
        });
        thread["funcTable"] = json!({
            "length": functions.len(),
            "name": column(functions, |function| function.0),
            "fileName": column(functions, |function| function.1),
            "resource": column(functions, |function| function.2.map_or(-1, |index| index as i64)),
            "isJS": column(functions, |_| false),
            "relevantForJS": column(functions, |_| false),
            "lineNumber": column(functions, |_| ()),
            "columnNumber": column(functions, |_| ()),
        });
        let names = resources
            .iter()
            .map(|&id| self.strings.number(profile.stacks.module(id).name().into()));
        thread["resourceTable"] = json!({
            "length": resources.len(),
            "name": names.collect::<Value>(),
            "lib": column(resources, |module| module.0),
            "host": column(resources, |_| ()),
            "type": column(resources, |_| LIBRARY_RESOURCE),
        });
        thread["nativeSymbols"] =
            json!({"length": 0, "name": [], "address": [], "functionSize": [], "libIndex": []});
        thread["stringArray"] = self.strings.items.into();
    }
}

fn column<T, V: Into<Value>>(rows: &[T], cell: impl Fn(&T) -> V) -> Value {
    rows.iter().map(cell).collect()
}
