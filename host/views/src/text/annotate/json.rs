//! `annotate` for scripts. Lines and instructions come hottest first.

use serde::Serialize;

use super::Annotated;
use crate::json::{Hex, Shares};
use crate::query::annotation::{Place, hottest_first};

#[derive(Serialize)]
struct Report<'a> {
    function: &'a str,
    module: &'a str,
    event: &'a str,
    #[serde(flatten)]
    shares: Shares,
    lines: Vec<Entry<'a>>,
    instructions: Vec<Instruction<'a>>,
}

/// A line or an instruction.
#[derive(Serialize)]
struct Entry<'a> {
    file: Option<&'a str>,
    line: Option<u32>,
    text: Option<&'a str>,
    #[serde(flatten)]
    shares: Shares,
}

#[derive(Serialize)]
struct Instruction<'a> {
    address: Hex,
    inlined: Option<&'a str>,
    #[serde(flatten)]
    entry: Entry<'a>,
}

pub fn json<'a>(annotated: &'a Annotated) -> impl Serialize + use<'a> {
    let Annotated { function, series, whole, annotation } = annotated;
    let entry = |place: Option<&'a Place>, text, costs| {
        let (file, line) = place.map(|(file, line)| (file.as_str(), *line)).unzip();
        Entry { file, line, text, shares: Shares::new(costs, *whole) }
    };
    let (lines, rows) = (&annotation.lines, &annotation.instructions);
    let ranked_lines =
        hottest_first(lines.iter().map(|line| line.costs)).into_iter().map(|index| {
            let line = &lines[index];
            entry(line.place.as_ref(), line.text.as_deref(), line.costs)
        });
    // A loop spreads its cost over instructions and a call does not, so they follow their lines.
    let mut ranked_rows = hottest_first(rows.iter().map(|row| row.costs));
    ranked_rows.sort_by_key(|&index| {
        let line = rows[index].line.map(|line| lines[line].costs.total.weight);
        std::cmp::Reverse(line.filter(|_| rows[index].costs.total.samples > 0))
    });
    let ranked_rows = ranked_rows.into_iter().map(|index| {
        let row = &rows[index];
        let place = row.line.and_then(|line| lines[line].place.as_ref());
        let entry = entry(place, Some(&row.text), row.costs);
        Instruction { address: Hex(row.address), inlined: row.inlined.as_deref(), entry }
    });
    Report {
        function: &function.name,
        module: &function.module,
        event: &series.name,
        shares: Shares::new(annotation.costs, *whole),
        lines: ranked_lines.collect(),
        instructions: ranked_rows.collect(),
    }
}
