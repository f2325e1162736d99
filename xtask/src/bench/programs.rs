//! Programs that are hard to unwind, and the share of their stacks that must be right.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Bench;
use crate::lab::{Arch, Guest, Spec, Workload, workloads};
use crate::run::Run;

pub struct Program {
    pub name: &'static str,
    source: Source,
    /// What follows its name in a shell.
    arguments: &'static str,
    /// The starts of the names of functions, callee first. The samples that have the first must
    /// have them all in a row, and be whole. With none, every sample must be whole.
    chain: &'static [&'static str],
    pub target_percent: f64,
}

enum Source {
    Own(fn() -> Workload),
    /// Debian 13's package and program, and folders that it reads.
    Debian(&'static str, &'static str, &'static [&'static str]),
}

const fn own(
    name: &'static str,
    workload: fn() -> Workload,
    arguments: &'static str,
    chain: &'static [&'static str],
    target_percent: f64,
) -> Program {
    Program { name, source: Source::Own(workload), arguments, chain, target_percent }
}

const fn debian(
    name: &'static str,
    source: Source,
    arguments: &'static str,
    target_percent: f64,
) -> Program {
    Program { name, source, arguments, chain: &[], target_percent }
}

fn outlined() -> Workload {
    let flags = "-Oz -g0 -moutline -fno-unwind-tables -fno-asynchronous-unwind-tables";
    Workload::new("outlined_helper.c").clang().flags(flags)
}

pub const OWN: [Program; 6] = [
    own(
        "An untouched 16 KB buffer",
        || Workload::new("untouched_buffer.c"),
        "",
        &["work", "format_line", "main"],
        98.0,
    ),
    own(
        "A 100 KB frame",
        || Workload::new("large_frame.c"),
        "",
        &["work", "filter_block", "main"],
        95.0,
    ),
    own(
        "A recursion 300 KB deep",
        || Workload::new("deep.c"),
        "recursion 4",
        &["work", "descend", "descend"],
        95.0,
    ),
    own(
        "C++ exceptions",
        || Workload::new("throw_loop.cpp"),
        "",
        &["__cxa_throw", "parse_field", "parse_record", "main"],
        95.0,
    ),
    own(
        "Stripped Go",
        || Workload::new("goroutines.go").flags("-ldflags=-s"),
        "",
        &["main.checksum", "main.handle", "main.serve"],
        99.0,
    ),
    own("clang's outliner", outlined, "", &[], 99.5),
];

pub const NODE: Program = debian(
    "nodejs --perf-basic-prof",
    Source::Debian("nodejs", "node", &["usr/share/nodejs"]),
    "--perf-basic-prof /w/hot.js 10",
    95.0,
);
pub const LUAJIT: Program =
    debian("luajit", Source::Debian("luajit", "luajit", &[]), "/w/generated.lua", 90.0);
pub const PYTHON: Program = debian(
    "python3 -X perf",
    Source::Debian("python3.13-minimal", "python3.13", &["usr/lib/python3.13"]),
    "-X perf -c 'def step(x): return sum([x * i for i in range(99)])\n\
     def run(): [step(x) for x in range(20000)]\n\
     run()'",
    95.0,
);
const X264: Source = Source::Debian("x264", "x264", &[]);
const STRESS_NG: Source = Source::Debian("stress-ng", "stress-ng", &[]);
pub const CONTEXTS: Program =
    debian("stress-ng --context", STRESS_NG, "--context 1 --timeout 4", 95.0);
const OTHERS: [Program; 5] = [
    debian("fzf --filter", Source::Debian("fzf", "fzf", &[]), "--filter 123 </tmp/lines", 99.0),
    debian(
        "x264, 30 frames",
        X264,
        "--input-res 176x144 --frames 30 -o /tmp/out.264 - </dev/urandom",
        99.5,
    ),
    debian(
        "x264, 120 frames",
        X264,
        "--input-res 176x144 --frames 120 -o /tmp/out.264 - </dev/urandom",
        99.5,
    ),
    CONTEXTS,
    debian("stress-ng --longjmp", STRESS_NG, "--longjmp 1 --timeout 4", 95.0),
];

impl Program {
    /// Its source and its arguments, if it is one of our workloads.
    pub fn workload(&self) -> Option<(Workload, &'static str)> {
        let Source::Own(workload) = self.source else { return None };
        Some((workload(), self.arguments))
    }

    /// Gives the script that runs it.
    pub fn install(&self, guest: &Guest) -> Result<String> {
        let start = match self.source {
            Source::Own(workload) => guest.push(&workload().build(guest.arch)?)?,
            Source::Debian(package, program, data) => {
                for script in ["hot.js", "generated.lua"] {
                    guest
                        .push_to(&workloads().join(script), &format!("/w/{package}/w/{script}"))?;
                }
                guest.install_from_trixie(package, program, data)?
            }
        };
        Ok(format!("exec {start} {} >/dev/null 2>&1", self.arguments))
    }

    /// A guest's memory cannot hold them all.
    pub fn remove(&self, guest: &Guest) -> Result<()> {
        if let Source::Debian(package, ..) = self.source {
            guest.sh(&format!("rm -rf /w/{package}"))?;
        }
        Ok(())
    }

    /// The count of samples that are judged, and the percentage that is right, in `script --json`.
    pub fn score(&self, script: &str) -> Result<(usize, f64)> {
        let (mut judged, mut right) = (0, 0);
        for line in script.lines() {
            let sample: Value = serde_json::from_str(line)?;
            let frames = sample["frames"].as_array().into_iter().flatten();
            let user = frames.filter(|frame| frame["kernel"] == false);
            let names: Vec<_> =
                user.map(|frame| frame["function"].as_str().unwrap_or("")).collect();
            let first = self.chain.first().copied().unwrap_or("");
            if let Some(from) = names.iter().position(|name| name.starts_with(first)) {
                let mut expected = self.chain.iter().zip(from..);
                let has_chain = expected
                    .all(|(start, at)| names.get(at).is_some_and(|name| name.starts_with(start)));
                judged += 1;
                right += usize::from(has_chain && sample["end"] == "complete");
            }
        }
        ensure!(judged >= 200, "{} has only {judged} samples", self.name);
        Ok((judged, 100.0 * right as f64 / judged as f64))
    }
}

pub fn measure(bench: &Bench) -> Result<()> {
    for spec in [Spec::a15(), Spec::aarch64()] {
        let guest = Guest::reuse_or_boot(&spec)?;
        guest.sh("seq 600000 >/tmp/lines")?;
        let arch = if guest.arch == Arch::Arm { "32-bit ARM" } else { "aarch64" };
        println!("{arch:26} samples    right  target");
        let python = (guest.arch == Arch::Aarch64).then_some(&PYTHON);
        for program in OWN.iter().chain([&NODE, &LUAJIT]).chain(python).chain(&OTHERS) {
            let script = program.install(&guest)?;
            bench
                .stackwire_on(&guest)?
                .args(["record", "root@board", "--", "sh", "-c", &script])
                .read()?;
            let (samples, percent) =
                program.score(&bench.stackwire()?.args(["script", "--json"]).read()?)?;
            println!(
                "  {:24} {samples:7} {percent:7.2}% {:6}%",
                program.name, program.target_percent
            );
            program.remove(&guest)?;
        }
    }
    Ok(())
}
