//! Calls, errors and time, for each system call and each function.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use stackwire_profile::Profile;
use stackwire_profile::spans::SpanEnd;
use stackwire_profile::text::printable;
use stackwire_profile::units::{count, counted, duration};

use super::Item;
use crate::json;
use crate::query::names::shorten;

const MAX_NAME: usize = 58;

#[derive(Default)]
pub struct Summary(BTreeMap<(Cow<'static, str>, bool), Row>);

#[derive(Serialize)]
struct Report<'a> {
    summary: Vec<&'a Row>,
}

#[derive(Default, Serialize)]
struct Row {
    name: Cow<'static, str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_function: bool,
    calls: u64,
    errors: u64,
    /// Those whose return was seen, and which the times are of.
    returned: u64,
    total_ns: u64,
    max_ns: u64,
    /// Of a function's: those that are timed only up to a tail call.
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_at_jump: Option<u64>,
}

impl Summary {
    pub fn add(&mut self, profile: &Profile, item: &Item) {
        let (name, is_function) = match (&item.call, &item.function) {
            (Some(call), _) => (call.name(), false),
            (_, Some(function)) => (function.name(profile).to_owned().into(), true),
            _ => return,
        };
        let row = self.0.entry((name.clone(), is_function)).or_insert(Row {
            name,
            is_function,
            ..Row::default()
        });
        row.calls += 1;
        if let Some(function) = &item.function {
            *row.ended_at_jump.get_or_insert(0) +=
                u64::from(matches!(function.end, Some((_, SpanEnd::Jumped))));
        }
        row.errors += u64::from(item.call.as_ref().is_some_and(|call| call.errno().is_some()));
        if let Some(time) = item.duration_ns() {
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
        let has = |is_function| self.0.keys().any(|key| key.1 == is_function);
        let title = match (has(true), has(false)) {
            (true, true) => "function() or system call",
            (true, false) => "function",
            (false, true) => "system call",
            (false, false) => "call",
        };
        let label = |row: &Row| {
            format!(
                "{}{}",
                shorten(&printable(&row.name), MAX_NAME),
                if row.is_function && has(false) { "()" } else { "" }
            )
        };
        let width = self
            .0
            .values()
            .map(|row| label(row).chars().count())
            .fold(title.len().max(24), usize::max);
        let mut line = |name: &str, cells: [String; 5]| {
            writeln!(out, "{name:width$}{}", cells.map(|cell| format!(" {cell:>10}")).concat())
        };
        line(title, ["calls", "errors", "total", "mean", "longest"].map(String::from))?;
        self.rows().into_iter().try_for_each(|row| {
            let times = [row.total_ns, row.total_ns / row.returned.max(1), row.max_ns];
            let [total, mean, longest] =
                times.map(|time| if row.returned > 0 { duration(time) } else { "-".into() });
            let errors = if row.is_function { "-".into() } else { count(row.errors) };
            line(&label(row), [count(row.calls), errors, total, mean, longest])
        })?;
        let jumps: u64 = self.0.values().filter_map(|row| row.ended_at_jump).sum();
        match jumps {
            0 => Ok(()),
            _ => writeln!(
                out,
                "{} ended with a jump that is not followed, and are timed up to that.",
                counted(jumps, "call")
            ),
        }
    }
}
