//! The report for a terminal.

use std::io::{self, Write};

use stackwire_profile::WarningCode;
use stackwire_profile::text::printable;
use stackwire_profile::units::{self, counted};

use super::table::{Table, painted};
use super::{Report, Section};
use crate::query::branches::{self, Row, Toward};
use crate::query::groups::{Group, Trait};
use crate::query::health;
use crate::query::names::{bare, shorten, shortened};
use crate::query::selection::Cost;
use crate::query::sources::{SourceText, Sources};
use crate::query::tree::Kind;
use crate::style::Style;

pub(super) const TABLE_ROWS: usize = 20;
/// Lines, where there is no terminal to ask.
const USUAL_SCREEN: usize = 36;
const ARROW: &str = " → ";
/// A share and a count of samples, with the spaces after them.
pub(super) const COST_COLUMNS: usize = 20;

pub fn write_text(out: &mut impl Write, report: &Report, style: Style) -> io::Result<()> {
    crate::sched::startup::write_text(out, report.selection, style)?;
    for (index, section) in report.sections.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        let page = Page { section, style };
        let (profile, options) = (section.selection.profile, section.options);
        let leaks = if options.leaks { section.leaks() } else { Vec::new() };
        let mut heading = page.heading(crate::text::leaks::beyond_the_total(&leaks));
        for caveat in crate::text::leaks::caveats(section.selection, section.series) {
            heading += &format!("\n{}", style.dim(caveat));
        }
        writeln!(out, "{heading}")?;
        let share = (options.screen_lines.unwrap_or(USUAL_SCREEN) + 1) / report.sections.len();
        let lines = share.saturating_sub(heading.lines().count() + 1);
        let has_a_view = options.tree
            || options.lines
            || options.callers.is_some()
            || options.callees.is_some()
            || !options.traits.is_empty();
        if options.leaks && !has_a_view {
            crate::text::leaks::write_text(out, profile, &leaks, options, style)?;
        } else if !section.series.samples.is_empty() {
            for block in page.blocks(lines).iter().filter(|block| block.len() > 1) {
                writeln!(out, "\n{}", block.join("\n"))?;
            }
        }
    }
    Ok(())
}

pub(super) struct Page<'a> {
    pub section: &'a Section<'a>,
    pub style: Style,
}

impl Page<'_> {
    fn heading(&self, beyond: Option<String>) -> String {
        let (series, total) = (self.section.series, self.section.tree.total());
        let name = self.style.bold(printable(&series.name));
        let mut heading = format!("{name}: {}", counted(total.samples, "sample"));
        if let Some(beyond) = beyond {
            heading += &format!(", {}{beyond}", series.amount(total.weight));
        } else if total.weight != total.samples {
            heading += &format!(", {} in all", series.amount(total.weight));
        }
        let (whole, stacks) = health::whole_stacks(series.samples.iter().map(|it| &it.sample));
        if stacks > 0 {
            heading += &format!(", {} whole stacks", units::share(whole, stacks));
        }
        if self.section.selection.profile.health.has(WarningCode::UserModeOnly) {
            heading += ", of user mode only";
        }
        let kinds = self.section.core_kinds().into_iter().filter(|_| total.weight > 0);
        let kinds = Vec::from_iter(kinds.map(|(kind, cost)| {
            format!("{} {}", printable(kind), units::share(cost.weight, total.weight))
        }));
        if !kinds.is_empty() {
            heading += &format!("\nBy kind of core: {}", kinds.join(", "));
        }
        heading
    }

    /// Each block is a title and its rows. The overview keeps to so many `lines`.
    fn blocks(&self, lines: usize) -> Vec<Vec<String>> {
        let Section { options, tree, .. } = self.section;
        let mut blocks = Vec::new();
        blocks.extend((!options.traits.is_empty()).then(|| self.groups()));
        blocks.extend(options.over_time.then(|| self.phases()));
        blocks.extend(options.lines.then(|| self.lines()));
        let whole_tree = || branches::from_roots(tree, options.limits(usize::MAX));
        blocks.extend(options.tree.then(|| self.tree("Call tree", &whole_tree())));
        for (title, wanted, toward) in [
            ("Callers", &options.callers, Toward::Callers),
            ("Callees", &options.callees, Toward::Callees),
        ] {
            if let Some(wanted) = wanted {
                blocks.push(self.tree(title, &self.section.around(wanted, toward)));
            }
        }
        match blocks.is_empty() {
            true => self.overview(lines),
            false => blocks,
        }
    }

    /// Unless `-n` says otherwise, a last row is shown in place of a line about it.
    pub fn split<'r, T>(&self, rows: &'r [T], default: usize) -> (&'r [T], &'r [T]) {
        let default = if default > 0 && rows.len() == default + 1 { rows.len() } else { default };
        rows.split_at(rows.len().min(self.section.options.rows(default)))
    }

    /// The rows that `-n` allows, and a line about the rest.
    pub fn first<'r, T>(&self, rows: &'r [T], default: usize) -> (&'r [T], Option<String>) {
        let (shown, rest) = self.split(rows, default);
        let more = || self.style.dim(format!("{:>7}  {} more; -n 0 shows all", "...", rest.len()));
        (shown, (!rest.is_empty()).then(more))
    }

    pub fn cost(&self, cost: Cost) -> String {
        let share = cost.percent_of(self.section.tree.total());
        format!("{share:6.2}% {:>10}", units::count(cost.samples))
    }

    pub fn table(&self, table: Table, more: Option<String>) -> Vec<String> {
        let table = Table { has_totals: !self.section.options.no_children, ..table };
        table.lines(self.style).into_iter().chain(more).collect()
    }

    fn groups(&self) -> Vec<String> {
        let (traits, groups) = (&self.section.options.traits, self.section.groups());
        let column = |of: &Trait, group: &Group| match of {
            Trait::Module => ("Module", group.module.map(String::from)),
            Trait::Thread | Trait::Comm => {
                let tid = group.ids.map(|ids| format!(" {}", ids.1)).unwrap_or_default();
                ("Thread", group.comm.map(|comm| format!("{comm}{tid}")))
            }
            Trait::Cpu => ("CPU", group.cpu.map(|cpu| cpu.to_string())),
            Trait::File => ("File", group.file.map(|file| self.path(file, traits.len()))),
            Trait::Function => ("Function", group.function.as_deref().map(String::from)),
        };
        let (shown, more) = self.first(&groups, TABLE_ROWS);
        let rows = shown.iter().map(|(group, costs)| {
            let cells = traits.iter().map(|of| column(of, group).1.unwrap_or("[unknown]".into()));
            (*costs, cells.collect(), Kind::User)
        });
        let titles = traits.iter().map(|of| column(of, &Group::default()).0).collect();
        let whole = self.section.tree.total();
        self.table(Table { titles, rows: rows.collect(), whole, has_totals: true }, more)
    }

    /// As much of its end as fits a line that has so many columns of names.
    fn path(&self, path: &str, columns: usize) -> String {
        let room = self.style.room(COST_COLUMNS + 9) / columns;
        let starts = path.match_indices('/').map(|(at, _)| at);
        let start = starts.clone().find(|at| path.len() - at < room).or(starts.clone().next_back());
        start.filter(|_| path.len() > room).map_or(path.into(), |at| format!("…{}", &path[at..]))
    }

    /// An only child stays in its parent's column, so that deep stacks keep to the screen.
    pub fn tree(&self, title: &str, rows: &[Row]) -> Vec<String> {
        let (tree, room) = (&self.section.tree, self.style.room(COST_COLUMNS));
        let mut margins: Vec<&str> = Vec::new();
        let indents = rows.iter().map(|row| {
            margins.truncate(row.depth);
            let (fork, margin) = match (row.depth, row.is_first, row.is_last) {
                (0, ..) => ("", "  "),
                (_, true, true) => ("", ""),
                (_, _, true) => ("└ ", "  "),
                _ => ("├ ", "│ "),
            };
            let indent: Vec<_> = (margins.concat() + fork).chars().collect();
            margins.push(margin);
            match indent.len().checked_sub(room / 2) {
                Some(over @ 1..) => ['…'].iter().chain(&indent[over + 1..]).collect(),
                _ => String::from_iter(indent),
            }
        });
        let indents: Vec<_> = indents.collect();
        let deepest = indents.iter().map(|indent| indent.chars().count()).max().unwrap_or(0);
        let names: Vec<_> = rows.iter().map(|row| &*tree.functions[row.function].name).collect();
        let rows = rows.iter().zip(indents).zip(shortened(&names, room - deepest));
        let rows = rows.map(|((row, indent), name)| {
            let name = self.with_chain(row, name, room - indent.chars().count());
            format!("{}  {}{name}", self.cost(row.cost), self.style.dim(indent))
        });
        [self.style.bold(format!("  Total    Samples  {title}"))].into_iter().chain(rows).collect()
    }

    /// The end of a chain says most, so its middle gives way first.
    fn with_chain(&self, row: &Row, name: String, room: usize) -> String {
        let functions = &self.section.tree.functions;
        let painted = |function: usize, name| painted(functions[function].kind, name, self.style);
        let Some((&last, middle)) = row.chain.split_last() else {
            return painted(row.function, name);
        };
        let width = |name: &String| name.chars().count() + ARROW.chars().count();
        let name = shorten(&name, room / 2);
        let mut left = room.saturating_sub(width(&name) + width(&"…".into()));
        let end = shorten(&functions[last].name, left);
        left = left.saturating_sub(end.chars().count());
        let mut links = vec![painted(last, end)];
        for &function in middle.iter().rev() {
            let name = bare(&functions[function].name);
            let Some(rest) = left.checked_sub(width(&name)) else {
                links.push("…".into());
                break;
            };
            left = rest;
            links.push(painted(function, name));
        }
        links.push(painted(row.function, name));
        links.reverse();
        links.join(ARROW)
    }

    fn lines(&self) -> Vec<String> {
        let (lines, mut sources) =
            (self.section.lines(), Sources::new(self.section.options.sources.clone()));
        let (shown, more) = self.first(&lines, TABLE_ROWS);
        let rows = shown.iter().map(|(line, costs)| {
            let place = match line.place {
                Some((file, number)) => {
                    let file = sources.path(file).unwrap_or(file.into());
                    format!("{}:{number}", self.path(&file, 2))
                }
                None => format!("{} (no line numbers)", line.module),
            };
            let function =
                shorten(&line.function, self.style.room(COST_COLUMNS + 11 + place.chars().count()));
            (*costs, vec![format!("{place}  {function}")], Kind::User)
        });
        let (titles, whole) = (vec!["Line"], self.section.tree.total());
        let has_totals = !self.section.options.no_children;
        let table = Table { titles, rows: rows.collect(), whole, has_totals };
        let mut rows = table.lines(Style { columns: usize::MAX, ..self.style }).into_iter();
        let mut block = Vec::from_iter(rows.next());
        for (row, (line, _)) in rows.zip(shown) {
            let text = line.place.and_then(|(file, number)| sources.text(file, number));
            let text =
                text.map(|text| format!("{:24}{}", "", self.style.paint("36", printable(&text))));
            block.extend([row].into_iter().chain(text));
        }
        block.into_iter().chain(more).collect()
    }

    fn phases(&self) -> Vec<String> {
        let title = "      From         To    Share  What led";
        let (indent, mut block) = (title.len() - "What led".len(), vec![self.style.bold(title)]);
        let room = self.style.room(indent);
        for phase in self.section.phases() {
            let names: Vec<_> = phase.path.iter().map(|name| shorten(name, room / 2)).collect();
            // The end of a path says most, so its start goes first.
            let ends = (0..names.len()).map(|skip| match names[skip..].join(ARROW) {
                end if skip > 0 => format!("… → {end}"),
                whole => whole,
            });
            let path = ends.into_iter().find(|path| path.chars().count() <= room);
            let [from, to] = [phase.time.start, phase.time.end].map(units::duration);
            let share = phase.cost.percent_of(self.section.tree.total());
            let path = path.unwrap_or_else(|| self.style.dim("no samples: it was waiting"));
            block.push(format!("{from:>10} {to:>10}  {share:6.2}%  {path}"));
            if let Some((name, cost)) = phase.hottest.filter(|it| Some(&it.0) != phase.path.last())
            {
                let note = format!("  {:.0}% of it in ", cost.percent_of(phase.cost));
                let name = shorten(&name, self.style.room(indent + note.len()));
                block.push(format!("{:indent$}{}", "", self.style.dim(note + &name)));
            }
        }
        block
    }
}
