//! Calls, errors and time, for each system call.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use stackwire_profile::units::{count, duration};

use super::Call;
use crate::json;

#[derive(Default)]
pub struct Summary(BTreeMap<Cow<'static, str>, Row>);

#[derive(Serialize)]
struct Report<'a> {
    summary: Vec<&'a Row>,
}

#[derive(Default, Serialize)]
struct Row {
    name: Cow<'static, str>,
    calls: u64,
    errors: u64,
    /// Those whose return was seen, and which the times are of.
    returned: u64,
    total_ns: u64,
    max_ns: u64,
}

impl Summary {
    pub fn add(&mut self, call: &Call) {
        let row = self.0.entry(call.name()).or_insert(Row { name: call.name(), ..Row::default() });
        row.calls += 1;
        row.errors += u64::from(call.errno().is_some());
        if let Some(time) = call.duration_ns() {
            row.returned += 1;
            row.total_ns += time;
            row.max_ns = row.max_ns.max(time);
        }
    }

    fn rows(&self) -> Vec<&Row> {
        let mut rows: Vec<_> = self.0.values().collect();
        rows.sort_by_key(|row| Reverse(row.total_ns));
        rows
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        json::write_line(out, &Report { summary: self.rows() })
    }

    pub fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let mut line = |name: &str, cells: [String; 5]| {
            writeln!(out, "{name:24}{}", cells.map(|cell| format!(" {cell:>10}")).concat())
        };
        line("system call", ["calls", "errors", "total", "mean", "longest"].map(String::from))?;
        self.rows().into_iter().try_for_each(|row| {
            let times = [row.total_ns, row.total_ns / row.returned.max(1), row.max_ns];
            let [total, mean, longest] =
                times.map(|time| if row.returned > 0 { duration(time) } else { "-".into() });
            line(&row.name, [count(row.calls), count(row.errors), total, mean, longest])
        })
    }
}
