//! `annotate` for scripts. Lines and instructions come hottest first.

use serde_json::{Value, json};

use super::Annotated;
use crate::query::annotation::{Place, hottest_first};
use crate::query::tally::Costs;

pub fn json(Annotated { function, series, whole, annotation }: &Annotated) -> Value {
    let entry = |mut entry: Value, place: Option<&Place>, costs: Costs| {
        entry["file"] = json!(place.map(|place| &place.0));
        entry["line"] = json!(place.map(|place| place.1));
        (entry["self"], entry["total"]) = (costs.own.json(*whole), costs.total.json(*whole));
        entry
    };
    let (lines, rows) = (&annotation.lines, &annotation.instructions);
    let ranked_lines =
        hottest_first(lines.iter().map(|line| line.costs)).into_iter().map(|index| {
            let line = &lines[index];
            entry(json!({"text": line.text}), line.place.as_ref(), line.costs)
        });
    // A loop spreads its cost over instructions and a call does not, so they follow their lines.
    let mut ranked_rows = hottest_first(rows.iter().map(|row| row.costs));
    ranked_rows.sort_by_key(|&index| {
        let line = rows[index].line.map(|line| lines[line].costs.total.weight);
        std::cmp::Reverse(line.filter(|_| rows[index].costs.total.samples > 0))
    });
    let ranked_rows = ranked_rows.into_iter().map(|index| {
        let row = &rows[index];
        let address = format!("{:#x}", row.address);
        let place = row.line.and_then(|line| lines[line].place.as_ref());
        entry(
            json!({"address": address, "text": row.text, "inlined": row.inlined}),
            place,
            row.costs,
        )
    });
    json!({
        "function": function.name,
        "module": function.module,
        "event": series.name,
        "self": annotation.costs.own.json(*whole),
        "total": annotation.costs.total.json(*whole),
        "lines": ranked_lines.collect::<Value>(),
        "instructions": ranked_rows.collect::<Value>(),
    })
}
