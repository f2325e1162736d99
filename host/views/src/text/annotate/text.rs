//! `annotate` for a terminal: the hottest lines, and then the function from its start.

use std::io::{self, Write};

use stackwire_profile::text::printable;
use stackwire_profile::units::counted;

use super::Annotated;
use crate::query::annotation::{Row, SourceLine, hottest_first};
use crate::query::names::shorten;
use crate::query::selection::Cost;
use crate::query::tally::Costs;
use crate::style::Style;

const HOT_LINES: usize = 3;
const HOT_INSTRUCTIONS: usize = 4;
/// A longer listing keeps only what lies near a sample.
const WHOLE_ROWS: usize = 80;
const NEAR_ROWS: usize = 4;
/// The two shares, and the spaces after them.
const COST_COLUMNS: usize = 18;

#[derive(Clone, Copy, Default)]
pub struct Detail {
    /// Show the instructions between the lines.
    pub asm: bool,
    /// Show all of a long function, and not only what lies near a sample.
    pub whole: bool,
}

/// A row of a listing, and whether any sample has it.
type Entry = (String, bool);

struct Page<'a> {
    annotated: &'a Annotated<'a>,
    style: Style,
}

pub fn write_text(
    out: &mut impl Write,
    annotated: &Annotated,
    detail: Detail,
    style: Style,
) -> io::Result<()> {
    let (page, annotation) = (Page { annotated, style }, &annotated.annotation);
    // Without lines, there is nothing else to show.
    let asm = detail.asm || annotation.lines.iter().all(|line| line.place.is_none());
    let asm = asm && !annotation.instructions.is_empty();
    let listing = if asm { page.by_address() } else { page.by_line() };
    writeln!(out, "{}\n\n{}", page.heading(), style.bold("   Self    Total  Hottest"))?;
    page.hottest(asm).iter().try_for_each(|row| writeln!(out, "{row}"))?;
    let title = if asm { "In order of address" } else { "In order of line" };
    writeln!(out, "\n{}", style.bold(format!("   Self    Total  {title}")))?;
    let is_shown = |index: &usize| {
        let near = index.saturating_sub(NEAR_ROWS)..listing.len().min(index + NEAR_ROWS + 1);
        detail.whole || listing.len() <= WHOLE_ROWS || listing[near].iter().any(|row| row.1)
    };
    let indexes: Vec<_> = (0..listing.len()).collect();
    for run in indexes.chunk_by(|a, b| is_shown(a) == is_shown(b)) {
        if is_shown(&run[0]) || run.len() == 1 {
            run.iter().try_for_each(|&index| writeln!(out, "{}", listing[index].0))?;
        } else {
            let note = format!("... {} rows without samples; --whole shows them", run.len());
            writeln!(out, "{:COST_COLUMNS$}{}", "", style.dim(note))?;
        }
    }
    Ok(())
}

impl Page<'_> {
    fn heading(&self) -> String {
        let Annotated { function, series, whole, annotation } = self.annotated;
        let Costs { own, total } = annotation.costs;
        let share = |cost: Cost| {
            format!("{:.2}% ({})", cost.percent_of(*whole), counted(cost.samples, "sample"))
        };
        let module = printable(&function.module);
        let name = shorten(&function.name, self.style.room(module.chars().count() + 4));
        let costs = format!("{} in itself, {} with all that it calls", share(own), share(total));
        format!("{} in {module}\n{}: {costs}", self.style.bold(name), printable(&series.name))
    }

    fn hottest(&self, asm: bool) -> Vec<String> {
        let (lines, rows) =
            (&self.annotated.annotation.lines, &self.annotated.annotation.instructions);
        let ranked_rows = hottest_first(rows.iter().map(|row| row.costs));
        let mut block = Vec::new();
        let ranked = hottest_first(lines.iter().map(|line| line.costs)).into_iter();
        for index in ranked.take(HOT_LINES).filter(|&it| lines[it].costs.total.samples > 0) {
            block.push(self.line(&lines[index], true));
            let its_rows = ranked_rows.iter().map(|&row| &rows[row]);
            let its_rows =
                its_rows.filter(|row| row.line == Some(index) && row.costs.total.samples > 0);
            let most = if lines.len() == 1 { 2 * HOT_INSTRUCTIONS } else { HOT_INSTRUCTIONS };
            block
                .extend(its_rows.take(if asm { most } else { 0 }).map(|row| self.instruction(row)));
        }
        block
    }

    fn by_line(&self) -> Vec<Entry> {
        let (mut listing, mut last) = (Vec::new(), None);
        for line in &self.annotated.annotation.lines {
            let before = std::mem::replace(&mut last, line.place.as_ref());
            match (before, &line.place) {
                (Some((same, before)), Some((file, number))) if same == file => {
                    let gap = (number - before > 1).then(|| self.aside("..."));
                    listing.extend(gap.map(|gap| (gap, false)));
                }
                (_, Some((file, _))) => listing.push((self.aside(file), true)),
                _ => {}
            }
            listing.push((self.line(line, false), line.costs.total.samples > 0));
        }
        listing
    }

    /// A compiler scatters a line's instructions, so a line can come up many times.
    fn by_address(&self) -> Vec<Entry> {
        let annotation = &self.annotated.annotation;
        let mut listing = Vec::new();
        for run in annotation.instructions.chunk_by(|a, b| a.line == b.line) {
            let line =
                run[0].line.map(|line| &annotation.lines[line]).filter(|it| it.place.is_some());
            let is_hot = run.iter().any(|row| row.costs.total.samples > 0);
            let source = line.map(|line| self.style.paint("36", self.source(line, true)));
            listing.extend(source.map(|source| (format!("{:COST_COLUMNS$}{source}", ""), is_hot)));
            listing
                .extend(run.iter().map(|row| (self.instruction(row), row.costs.total.samples > 0)));
        }
        listing
    }

    fn aside(&self, text: &str) -> String {
        format!("{:COST_COLUMNS$}{}", "", self.style.dim(printable(text)))
    }

    fn line(&self, line: &SourceLine, with_file: bool) -> String {
        format!("{}{}", self.costs(line.costs), self.source(line, with_file))
    }

    fn source(&self, line: &SourceLine, with_file: bool) -> String {
        let text = line.text.as_deref().unwrap_or_default();
        let source = match &line.place {
            None => "(no line numbers)".into(),
            Some((file, number)) if with_file => {
                format!("{}:{number}  {}", file.rsplit('/').next().unwrap_or(file), text.trim())
            }
            Some((_, number)) => format!("{number:5}  {text}"),
        };
        printable(source.trim_end()).into()
    }

    fn instruction(&self, row: &Row) -> String {
        let (mnemonic, operands) = row.text.split_once(' ').unwrap_or((&row.text, ""));
        let (operands, target) = operands.split_once(" <").unwrap_or((operands, ""));
        let mut text = format!("{:10x}  {mnemonic:7} {operands}", row.address);
        let room = |text: &str| self.style.room(COST_COLUMNS + text.chars().count() + 5);
        if let Some(target) = target.strip_suffix('>') {
            text += &format!(" <{}>", shorten(target, room(&text)));
        } else if let Some(inlined) = row.inlined.as_ref().filter(|_| row.costs.total.samples > 0) {
            text = format!("{text:44}");
            text += &self.style.dim(format!("  in {}", shorten(inlined, room(&text))));
        }
        format!("{}{}", self.costs(row.costs), text.trim_end())
    }

    fn costs(&self, costs: Costs) -> String {
        let cell = |cost: Cost| match cost.samples {
            0 => " ".repeat(7),
            _ => format!("{:6.2}%", cost.percent_of(self.annotated.whole)),
        };
        let cells = format!("{}  {}  ", cell(costs.own), cell(costs.total));
        match costs.total.percent_of(self.annotated.annotation.costs.total) {
            10.0.. => self.style.paint("1;31", cells),
            _ => cells,
        }
    }
}
