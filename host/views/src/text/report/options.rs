//! What a report is asked for.

use crate::query::branches::Limits;
use crate::query::groups::Trait;
use crate::query::sources::SourceArgs;

#[derive(Clone, Default, clap::Args)]
pub struct Options {
    /// What to rank by, and what to sum by in place of functions, as in module,total [default: self]
    #[arg(short, long, value_enum, value_name = "KEYS", value_delimiter = ',')]
    pub sort: Vec<Key>,
    /// The most rows in a table or tree; 0 for all [default: 20, and all in JSON]
    #[arg(short = 'n', long, value_name = "ROWS")]
    pub limit: Option<usize>,
    /// Leave out rows below this share [default: 0.5 in a tree]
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
    /// Rank source lines; with --callers or --callees, those above or below that function
    #[arg(long)]
    pub lines: bool,
    /// Show what ran first and what next, as in a start-up
    #[arg(long)]
    pub over_time: bool,
    /// In a --heap recording: what is still held, and whether it keeps growing
    #[arg(long, conflicts_with_all = ["event", "off_cpu", "wall", "over_time"])]
    pub leaks: bool,
    /// As in perf: only the tables of self cost
    #[arg(long, conflicts_with = "children")]
    pub no_children: bool,
    /// As in perf: the same as --sort total
    #[arg(long, hide = true)]
    pub children: bool,
    #[command(flatten)]
    pub sources: SourceArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    /// Cost in the code itself
    #[value(name = "self", alias = "overhead")]
    Own,
    /// Cost in the code and in all that it calls
    Total,
    /// The program or library; perf's dso
    #[value(alias = "dso")]
    Module,
    /// Each thread; perf's pid
    #[value(aliases = ["tid", "pid"])]
    Thread,
    /// Threads of one name together
    Comm,
    Cpu,
    /// The source file; perf's srcfile
    #[value(alias = "srcfile")]
    File,
    /// Beside another key; perf's symbol
    #[value(aliases = ["symbol", "sym"])]
    Function,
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

impl Options {
    pub(super) fn rows(&self, default: usize) -> usize {
        match self.limit {
            Some(0) => usize::MAX,
            limit => limit.unwrap_or(default),
        }
    }

    pub(super) fn limits(&self, default_rows: usize) -> Limits {
        Limits { rows: self.rows(default_rows), min_percent: self.min_percent.unwrap_or(0.5) }
    }

    /// None if the user did not say.
    pub(super) fn ranking(&self) -> Option<Sort> {
        let named = self.sort.iter().find_map(|key| match key {
            Key::Own => Some(Sort::Own),
            Key::Total => Some(Sort::Total),
            _ => None,
        });
        named.or(self.children.then_some(Sort::Total)).or(self.no_children.then_some(Sort::Own))
    }

    /// What to sum by. Empty for the table of functions.
    pub(super) fn traits(&self) -> Vec<Trait> {
        let traits = self.sort.iter().filter_map(|key| match key {
            Key::Own | Key::Total => None,
            Key::Module => Some(Trait::Module),
            Key::Thread => Some(Trait::Thread),
            Key::Comm => Some(Trait::Comm),
            Key::Cpu => Some(Trait::Cpu),
            Key::File => Some(Trait::File),
            Key::Function => Some(Trait::Function),
        });
        Some(traits.collect()).filter(|traits| *traits != [Trait::Function]).unwrap_or_default()
    }

    pub(super) fn has_trees(&self) -> bool {
        self.tree || self.callers.is_some() || self.callees.is_some()
    }

    /// Why some of the flags have no effect.
    pub fn idle_flags(&self, is_json: bool) -> Vec<&'static str> {
        let has_table = self.lines || !self.traits().is_empty();
        let lacks_table = !is_json && !has_table && (self.has_trees() || self.over_time);
        let reasons = [
            (
                lacks_table && (self.ranking().is_some() || !self.sort.is_empty()),
                "--sort and --no-children are for tables, and have no effect on this view.",
            ),
            (
                lacks_table && !self.has_trees() && self.min_percent.is_some(),
                "--min-percent has no effect on --over-time.",
            ),
            (
                self.sources.is_given() && !self.lines,
                "--source-dir and --source-map have no effect without --lines.",
            ),
        ];
        reasons.into_iter().filter_map(|(holds, reason)| holds.then_some(reason)).collect()
    }
}
