//! The report for a terminal.

use std::io::{self, Write};

use stackwire_profile::text::printable;
use stackwire_profile::units::{self, counted};

use super::{Report, Section};
use crate::query::branches::{self, Row, Toward};
use crate::query::functions::FunctionCost;
use crate::query::lines::line_costs;
use crate::query::sources::Sources;
use crate::query::tree::{CallTree, Function, Kind};
use crate::style::{Style, fitted};

const TABLE_ROWS: usize = 20;
const OVERVIEW_TREE_ROWS: usize = 24;
const THREAD_ROWS: usize = 5;
const WIDEST_MODULE: usize = 24;

pub fn write_text(out: &mut impl Write, report: &Report, style: Style) -> io::Result<()> {
    for (index, section) in report.sections.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        let page = Page { report, section, style };
        writeln!(out, "{}", page.heading())?;
        if !section.series.samples.is_empty() {
            for block in page.blocks().iter().filter(|block| block.len() > 1) {
                writeln!(out, "\n{}", block.join("\n"))?;
            }
        }
    }
    Ok(())
}

struct Page<'a> {
    report: &'a Report<'a>,
    section: &'a Section<'a>,
    style: Style,
}

impl Page<'_> {
    fn heading(&self) -> String {
        let (series, total) = (self.section.series, self.section.tree.total());
        let name = self.style.bold(printable(&series.name));
        let mut heading = format!("{name}: {}", counted(total.samples, "sample"));
        if total.weight != total.samples {
            heading += &format!(", {} in all", series.amount(total.weight));
        }
        let ends = series.samples.iter().map(|weighted| weighted.sample.end);
        let stacks = ends.clone().filter(|end| end.has_user_stack()).count() as u64;
        let whole = ends.filter(|&end| end == stackwire_profile::End::Complete).count() as u64;
        if stacks > 0 {
            heading += &format!(", {} whole stacks", units::share(whole, stacks));
        }
        heading
    }

    /// Each block is a title and its rows.
    fn blocks(&self) -> Vec<Vec<String>> {
        let (options, Section { tree, functions, .. }) = (self.report.options, self.section);
        let mut blocks = Vec::new();
        if options.lines {
            blocks.push(self.lines());
        }
        if options.tree {
            blocks.push(
                self.tree("Call tree", &branches::from_roots(tree, options.limits(usize::MAX))),
            );
        }
        for (title, wanted, toward) in [
            ("Callers", &options.callers, Toward::Callers),
            ("Callees", &options.callees, Toward::Callees),
        ] {
            if let Some(wanted) = wanted {
                blocks.push(self.tree(title, &self.section.around(wanted, toward, options)));
            }
        }
        if blocks.is_empty() {
            let shown = &functions[..functions.len().min(options.rows(TABLE_ROWS))];
            let mut table = function_table(tree, shown, usize::MAX, self.style);
            table.extend(self.more(functions.len() - shown.len()));
            let rows = branches::from_roots(tree, options.limits(OVERVIEW_TREE_ROWS));
            let title = "Costliest calls (more with --tree, --callers or --callees)";
            blocks.extend([self.threads(), table, self.tree(title, &rows)]);
        }
        blocks
    }

    fn more(&self, hidden: usize) -> Option<String> {
        (hidden > 0).then(|| self.style.dim(format!("{:>7}  {hidden} more; -n 0 shows all", "...")))
    }

    fn threads(&self) -> Vec<String> {
        let (profile, owners) = (self.report.selection.profile, self.section.owners());
        if owners.len() < 2 {
            return Vec::new();
        }
        let mut block = vec![self.style.bold("  Share    Samples      TID  Thread")];
        let rows = self.report.options.rows(THREAD_ROWS);
        for &(owner, cost) in owners.iter().take(rows) {
            block.push(format!(
                "{:6.2}% {:>10} {:>8}  {}",
                cost.percent_of(self.section.tree.total()),
                units::count(cost.samples),
                owner.ids(profile).map_or("-".into(), |(_, tid)| tid.to_string()),
                printable(owner.name(profile))
            ));
        }
        block.extend(self.more(owners.len().saturating_sub(rows)));
        block
    }

    /// An only child stays in its parent's column, so that deep stacks keep to the screen.
    fn tree(&self, title: &str, rows: &[Row]) -> Vec<String> {
        let tree = &self.section.tree;
        let mut block = vec![self.style.bold(format!("  Total    Samples  {title}"))];
        let mut margins: Vec<&str> = Vec::new();
        for row in rows {
            margins.truncate(row.depth);
            let (fork, margin) = match (row.depth, row.is_first, row.is_last) {
                (0, ..) => ("", "  "),
                (_, true, true) => ("", ""),
                (_, _, true) => ("└ ", "  "),
                _ => ("├ ", "│ "),
            };
            block.push(format!(
                "{:6.2}% {:>10}  {}{}",
                row.cost.percent_of(tree.total()),
                units::count(row.cost.samples),
                self.style.dim(margins.concat() + fork),
                name(&tree.functions[row.function], usize::MAX, self.style)
            ));
            margins.push(margin);
        }
        block
    }

    fn lines(&self) -> Vec<String> {
        let lines = line_costs(self.report.selection.profile, self.section.series);
        let rows = self.report.options.rows(TABLE_ROWS);
        let mut sources = Sources::new(&self.report.options.sources);
        let mut block = vec![self.style.bold("   Self    Samples  Line")];
        for (line, cost) in lines.iter().take(rows) {
            let place = match line.place {
                Some((file, number)) => {
                    format!("{}:{number}", sources.path(file).as_deref().unwrap_or(file))
                }
                None => format!("{} (no line numbers)", line.module),
            };
            block.push(format!(
                "{:6.2}% {:>10}  {}  {}",
                cost.percent_of(self.section.tree.total()),
                units::count(cost.samples),
                printable(&place),
                self.style.dim(printable(&line.function))
            ));
            if let Some(text) = line.place.and_then(|(file, number)| sources.text(file, number)) {
                block.push(format!("{:24}{}", "", self.style.paint("36", printable(&text))));
            }
        }
        block.extend(self.more(lines.len().saturating_sub(rows)));
        block
    }
}

/// A title and a row for each function, none wider than `width`.
pub fn function_table(
    tree: &CallTree,
    costs: &[FunctionCost],
    width: usize,
    style: Style,
) -> Vec<String> {
    let module = |cost: &FunctionCost| fitted(&tree.functions[cost.function].module, WIDEST_MODULE);
    let column =
        costs.iter().map(|cost| module(cost).chars().count()).fold("Module".len(), usize::max);
    let title = format!("   Self    Total    Samples  {:column$}  Function", "Module");
    let name_width = width.saturating_sub(title.len() - "Function".len());
    let rows = costs.iter().map(|cost| {
        format!(
            "{:6.2}%  {:6.2}% {:>10}  {}  {}",
            cost.own.percent_of(tree.total()),
            cost.total.percent_of(tree.total()),
            units::count(cost.own.samples),
            style.dim(format!("{:column$}", module(cost))),
            name(&tree.functions[cost.function], name_width, style)
        )
    });
    [style.bold(&title)].into_iter().chain(rows).collect()
}

fn name(function: &Function, width: usize, style: Style) -> String {
    let name = fitted(&function.name, width);
    match function.kind {
        Kind::User => name,
        Kind::Kernel | Kind::State => style.paint("36", name),
        Kind::Marker => style.paint("33", name),
        Kind::Group => style.bold(name),
    }
}
