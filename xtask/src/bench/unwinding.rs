//! How often the analysis of ARM code is wrong, against the compiler's own `.debug_frame`.

use super::Bench;
pub use crate::lab::corpus::{Compiler, Program, Recipe, debian_libc};
use anyhow::{Result, ensure};
use stackwire_unwind::measure::{self, Score};
use stackwire_unwind::{ElfAddress, Hidden, Module};
use std::fs;
use std::path::Path;
use std::time::Instant;

/// The most call sites, in percent, at which the analysis may be wrong.
pub const MAX_WRONG: f64 = 0.1;
/// The most at which it may have no answer.
pub const MAX_UNANSWERED: f64 = 1.0;

pub fn measure(_: &Bench) -> Result<()> {
    println!(
        "{:24} {:>10} {:>14} {:>14} {:>16}",
        "build", "call sites", "wrong", "no answer", "wrong function"
    );
    let mut all_met = true;
    for recipe in Recipe::all() {
        let mut total = Score::default();
        for program in Program::ALL {
            total += score(&recipe.build(program)?, None)?;
        }
        all_met &= print_row(&recipe.to_string(), &total);
    }
    let (libc, debug) = debian_libc()?;
    all_met &= print_row("Debian's libc", &score(&libc, Some(&debug))?);
    print_speed(&Recipe::DEBIAN.build(Program::Sqlite)?)?;
    ensure!(all_met, "a row is over {MAX_WRONG}% wrong or {MAX_UNANSWERED}% unanswered");
    Ok(())
}

pub fn score(binary: &Path, debug: Option<&Path>) -> Result<Score> {
    let debug = debug.map(fs::read).transpose()?;
    Ok(measure::score(fs::read(binary)?.into(), debug.map(Into::into))?)
}

pub fn meets_targets(score: &Score) -> bool {
    score.calls.wrong_percent() <= MAX_WRONG && score.calls.unanswered_percent() <= MAX_UNANSWERED
}

fn print_row(name: &str, score: &Score) -> bool {
    let Score { calls, functions, .. } = score;
    let cell =
        |count: usize| format!("{count} ({:.2}%)", 100.0 * count as f64 / calls.total as f64);
    let [wrong, unanswered, misplaced] =
        [&calls.wrong, &calls.unanswered, &functions.wrong].map(|it| cell(it.len()));
    println!("{name:24} {:>10} {wrong:>14} {unanswered:>14} {misplaced:>16}", calls.total);
    meets_targets(score)
}

/// Beside binutils' disassembler, which also decodes every instruction.
fn print_speed(binary: &Path) -> Result<()> {
    use crate::run::Run;
    let module = Module::from_elf(fs::read(binary)?.into(), None)?;
    let module = module.hiding(Hidden { tables: true, symbols: true });
    let start = Instant::now();
    module.function_at(ElfAddress(0));
    let ours = start.elapsed();
    std::process::Command::new("arm-linux-gnueabihf-objdump").arg("-d").arg(binary).read()?;
    let theirs = start.elapsed() - ours;
    let ratio = theirs.as_secs_f64() / ours.as_secs_f64();
    println!(
        "\nAnalysing all of SQLite takes {ours:.0?}: {ratio:.1} times as fast as `objdump -d`."
    );
    Ok(())
}
