//! One web page that holds a profile, and the engine that answers questions about it. It needs no network.

#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]

mod abridge;
mod facts;
mod findings;
mod merging;
mod quoting;
mod summing;
#[cfg(test)]
mod tests;
mod transcripts;

use std::io::{self, Write};

use anyhow::Result;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde_json::json;
use stackwire_engine::contents::{Contents, Limits, Measure};
use stackwire_profile::listing::Disassembler;
use stackwire_profile::text::printable;
use stackwire_profile::units::{count, duration};
use stackwire_profile::{Profile, Role};
use stackwire_views::explain::quoted;
use stackwire_views::flame;
use stackwire_views::query::filter::Filter;
use stackwire_views::query::interpreters;
use stackwire_views::query::job::Job;
use stackwire_views::query::selection::{Selection, Series};
use stackwire_views::query::sources::Sources;
use stackwire_views::sched::Weighing;
use stackwire_views::style::xml;

pub use abridge::detail;

const ENGINE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/engine.zlib"));
const MARKUP: &str = include_str!("../web/page.html");
const STYLE: &str = include_str!("../web/page.css");
/// Each comes after those that it imports.
const MODULES: [&str; 14] = [
    flame::SEARCH,
    include_str!("../web/dom.js"),
    include_str!("../web/engine.js"),
    include_str!("../web/focus.js"),
    include_str!("../web/state.js"),
    include_str!("../web/address.js"),
    include_str!("../web/header.js"),
    include_str!("../web/tables.js"),
    include_str!("../web/evidence.js"),
    include_str!("../web/flame.js"),
    include_str!("../web/timeline.js"),
    include_str!("../web/gestures.js"),
    include_str!("../web/range.js"),
    include_str!("../web/main.js"),
];
/// A page of summed samples keeps within this, if its stacks and names let it.
const USUAL_BYTES: usize = 2_950_000;

pub struct Page<'a> {
    pub title: &'a str,
    /// The recording, as the commands that the page suggests are to name it. None for the default one.
    pub file: Option<String>,
    pub filter: Filter,
    pub weighing: Weighing,
    pub deadlines: Vec<(String, u64)>,
    /// Unfold the frames of libraries and of the kernel in every stack.
    pub all_frames: bool,
    pub sources: Sources,
    pub code: &'a mut dyn Disassembler,
}

/// A page that is ready to be written.
pub struct Made {
    title: String,
    /// For a browser that cannot run the engine.
    findings: Vec<String>,
    samples: u64,
    /// The engine, the tables and the samples, each deflated.
    parts: [Vec<u8>; 3],
    /// A sentence for each thing that was left out to keep the page small.
    pub omissions: Vec<String>,
}

impl Page<'_> {
    pub fn make(mut self, profile: Profile) -> Result<Made> {
        let mut contents = self.outline(profile)?;
        let (profile, [start, end]) = (&contents.profile, contents.window);
        let (mut warnings, rows) = facts::warnings_and_rows(profile);
        warnings.extend(interpreters::notes(&Selection::new(profile, &self.filter)?));
        let samples = contents.measures.iter().map(|it| it.samples).sum();
        let mut header = json!({
            "system": facts::system(profile),
            "figures": {"duration": duration(end.saturating_sub(start)), "samples": count(samples), "lost": count(profile.gaps.lost())},
            "window": contents.window,
            "warnings": warnings,
            "facts": rows,
            "hasTracks": !profile.tracks.is_empty(),
            "hasOthers": contents.job.is_some() || profile.history().is_some(),
            "transcripts": transcripts::all(profile, self.code)?,
        });
        let plan = abridge::Plan::new(&contents, &self)?;
        let findings = findings::add(&mut contents, &mut self, plan.is_coarse())?;
        quoting::add(&mut contents, self.code, &mut self.sources)?;
        let engine = ENGINE.to_vec();
        let room = (USUAL_BYTES - MARKUP.len() - STYLE.len() - flame::joined(&MODULES).len()) / 5
            * 4
            - engine.len();
        let (rows, omissions) = plan.carry_out(&mut contents, room)?;
        header["series"] =
            json!(Vec::from_iter(contents.measures.iter().map(|it| printable(&it.name))));
        (header["findings"], header["omissions"]) = (json!(findings), json!(omissions));
        contents.header = header.to_string();
        let parts = [engine, deflated(&contents.pack()?)?, rows];
        Ok(Made {
            title: self.title.into(),
            findings: findings.titles(),
            samples,
            parts,
            omissions,
        })
    }

    /// With the whole profile, and nothing worked out yet.
    fn outline(&self, profile: Profile) -> Result<Contents> {
        let (filter, Weighing { off_cpu, wall, .. }) = (&self.filter, self.weighing);
        let Selection { window, series, .. } = Selection::new(&profile, filter)?;
        let event = |it: &Series| Measure {
            name: it.name.clone(),
            off_cpu: false,
            wall: false,
            samples: it.total().samples,
        };
        let by_time = |wall: bool| Measure {
            name: if wall { "wall-clock" } else { "off-cpu" }.into(),
            off_cpu: !wall,
            wall,
            samples: 0,
        };
        let has_waits =
            profile.history().is_some() || profile.metadata.event_with(Role::Blocked).is_some();
        let asked = (off_cpu || wall).then_some(wall);
        let others = [false, true]
            .into_iter()
            .filter(|&it| has_waits && filter.event.is_empty() && Some(it) != asked);
        let measures = asked
            .map(by_time)
            .into_iter()
            .chain(series.iter().map(event))
            .chain(others.map(by_time))
            .collect();
        let at = filter
            .at
            .and_then(|at| at.offset_in(&profile).ok())
            .map(|at| [at.max(0) as u64, filter.within()]);
        let Filter { pid, thread, cpu, module, during, .. } = filter.clone();
        let flag = asked.map(|wall| if wall { "--wall" } else { "--off-cpu" });
        Ok(Contents {
            window: [*window.start(), *window.end()],
            limits: Limits { pid, thread, cpu, module, during, at },
            deadlines: self.deadlines.clone(),
            all_frames: self.all_frames,
            job: Job::of(&profile).threads.filter(|_| !filter.picks_threads()),
            measures,
            command: quoted(
                ["stackwire", "view"].into_iter().chain(self.file.as_deref()).chain(flag),
            ),
            profile,
            ..Contents::default()
        })
    }
}

impl Made {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let data = |(id, bytes): (&str, &Vec<u8>)| {
            let text = base_85(bytes);
            format!(
                "<script id=\"{id}\" type=\"application/octet-stream\" data-length=\"{}\">{text}</script>\n",
                bytes.len()
            )
        };
        // Filled in one pass, so that a name from the board is never taken for a placeholder.
        for (index, part) in MARKUP.split("@@").enumerate() {
            let text = match (index % 2, part) {
                (1, "title") => xml(&self.title),
                (1, "samples") => self.samples.to_string(),
                (1, "export") => format!("{:08x}", crc32fast::hash(&self.parts[1..].concat())),
                (1, "findings") => {
                    self.findings.iter().map(|it| format!("<li>{}</li>", xml(it))).collect()
                }
                (1, "style") => format!("<style>\n{STYLE}</style>"),
                (1, "script") => {
                    format!("<script type=\"module\">\n{}</script>", flame::joined(&MODULES))
                }
                (1, "data") => ["engine-data", "table-data", "sample-data"]
                    .into_iter()
                    .zip(&self.parts)
                    .map(data)
                    .collect(),
                _ => part.into(),
            };
            out.write_all(text.as_bytes())?;
        }
        Ok(())
    }
}

/// It is a sixteenth shorter than base 64, and has no `<`. engine.js reads it.
fn base_85(bytes: &[u8]) -> String {
    let digits = bytes.chunks(4).flat_map(|chunk| {
        let word = chunk.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
        [0, 1, 2, 3, 4].map(|place| b'(' + (word / 85u32.pow(place) % 85) as u8)
    });
    digits.map(|digit| if digit == b'<' { '~' } else { digit.into() }).collect()
}

fn deflated(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::default());
    deflater.write_all(bytes)?;
    deflater.finish()
}
