//! Top functions, trees of callers and callees, and hot lines.

mod json;
#[cfg(test)]
mod tests;
mod text;

use std::cmp::Reverse;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

pub use json::write_json;
pub use text::{function_table, write_text};

use stackwire_profile::glob::glob;

use crate::query::branches::{self, Limits, Row, Toward};
use crate::query::filter::some_of;
use crate::query::functions::{FunctionCost, function_costs};
use crate::query::selection::{Cost, Owner, Selection, Series};
use crate::query::sources::SourceArgs;
use crate::query::tree::{CallTree, Kind};

#[derive(Clone, Default, clap::Args)]
pub struct Options {
    /// What to rank functions by
    #[arg(short, long, value_enum, default_value_t)]
    pub sort: Sort,
    /// The most rows in a table or tree; 0 for all [default: 20, and all in JSON]
    #[arg(short = 'n', long, value_name = "ROWS")]
    pub limit: Option<usize>,
    /// Leave out branches of a tree below this share [default: 0.5]
    #[arg(long, alias = "percent-limit", value_name = "PERCENT", value_parser = crate::style::parse_percent)]
    pub min_percent: Option<f64>,
    /// Show the whole call tree, from each thread down
    #[arg(long, short_alias = 'g')]
    pub tree: bool,
    /// Show who calls this function; * matches anything
    #[arg(long, value_name = "FUNCTION")]
    pub callers: Option<String>,
    /// Show what this function calls
    #[arg(long, value_name = "FUNCTION")]
    pub callees: Option<String>,
    /// Rank source lines
    #[arg(long)]
    pub lines: bool,
    #[command(flatten)]
    pub sources: SourceArgs,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Sort {
    /// Cost in the function itself
    #[default]
    #[value(name = "self")]
    Own,
    /// Cost in the function and in all that it calls
    Total,
}

pub struct Report<'a> {
    selection: &'a Selection<'a>,
    options: &'a Options,
    sections: Vec<Section<'a>>,
}

/// The report on one series.
struct Section<'a> {
    series: &'a Series,
    tree: CallTree,
    functions: Vec<FunctionCost>,
}

impl<'a> Report<'a> {
    pub fn new(selection: &'a Selection, options: &'a Options) -> Result<Self> {
        let section = |series| {
            let tree = CallTree::new(selection.profile, series);
            let mut functions = function_costs(&tree);
            if options.sort == Sort::Total {
                functions.sort_by_key(|cost| Reverse(cost.total.weight));
            }
            Section { series, tree, functions }
        };
        let sections: Vec<_> = selection.series.iter().map(section).collect();
        for wanted in options.callers.iter().chain(&options.callees) {
            if sections.iter().all(|section| matching(&section.tree, wanted).is_empty()) {
                let names = sections.iter().flat_map(|section| {
                    let names = section.functions.iter();
                    names.map(|cost| section.tree.functions[cost.function].name.as_str())
                });
                bail!("no sample has a function `{wanted}`. The hottest are: {}", some_of(names));
            }
        }
        Ok(Self { selection, options, sections })
    }
}

impl Options {
    fn rows(&self, default: usize) -> usize {
        match self.limit {
            Some(0) => usize::MAX,
            limit => limit.unwrap_or(default),
        }
    }

    fn limits(&self, default_rows: usize) -> Limits {
        Limits { rows: self.rows(default_rows), min_percent: self.min_percent.unwrap_or(0.5) }
    }
}

impl Section<'_> {
    fn around(&self, wanted: &str, toward: Toward, options: &Options) -> Vec<Row> {
        let functions = matching(&self.tree, wanted);
        branches::around(&self.tree, &functions, toward, options.limits(usize::MAX))
    }

    /// The costliest first.
    fn owners(&self) -> Vec<(Owner, Cost)> {
        let mut costs = FxHashMap::<Owner, Cost>::default();
        for weighted in &self.series.samples {
            *costs.entry(weighted.owner()).or_default() += weighted.cost();
        }
        let mut costs: Vec<_> = costs.into_iter().collect();
        costs.sort_by_key(|&(owner, cost)| (Reverse(cost.weight), owner));
        costs
    }
}

/// The functions of that name or, if there is none, those with it in their name.
fn matching(tree: &CallTree, wanted: &str) -> Vec<usize> {
    let find = |pattern: &str| -> Vec<usize> {
        let functions = tree.functions.iter().enumerate();
        let found = functions.filter(|(_, f)| f.kind != Kind::Group && glob(pattern, &f.name));
        found.map(|(index, _)| index).collect()
    };
    Some(find(wanted))
        .filter(|found| !found.is_empty())
        .unwrap_or_else(|| find(&format!("*{wanted}*")))
}
