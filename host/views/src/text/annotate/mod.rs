//! A function's source lines and instructions, with their costs.

mod json;
#[cfg(test)]
mod tests;
mod text;

use anyhow::Result;
use stackwire_profile::listing::Disassembler;

pub use json::json;
pub use text::{Detail, write_text};

use crate::query::annotation::Annotation;
use crate::query::functions::function_costs;
use crate::query::lookup;
use crate::query::selection::{Cost, Selection, Series};
use crate::query::sources::Sources;
use crate::query::tree::{CallTree, Function, Kind};

pub struct Annotated<'a> {
    function: Function,
    series: &'a Series,
    /// Of the whole series.
    whole: Cost,
    pub annotation: Annotation,
}

impl<'a> Annotated<'a> {
    /// In the first series that has a sample in the function.
    pub fn new(
        selection: &'a Selection,
        wanted: &str,
        code: &mut dyn Disassembler,
        sources: &mut Sources,
    ) -> Result<Self> {
        let mut all = Vec::new();
        for series in &selection.series {
            let tree = CallTree::new(selection.profile, series);
            let ranked = function_costs(&tree).into_iter().map(|it| &tree.functions[it.function]);
            let is_code = |function: &&Function| matches!(function.kind, Kind::User | Kind::Kernel);
            let functions: Vec<_> = ranked.filter(is_code).cloned().collect();
            if !lookup::matching(&functions, wanted).is_empty() {
                let function = lookup::one(&functions, wanted)?.clone();
                let annotation =
                    Annotation::new(selection.profile, series, &function, code, sources);
                return Ok(Self { function, series, whole: tree.total(), annotation });
            }
            all.extend(functions);
        }
        Err(lookup::unknown(&all, wanted))
    }
}
