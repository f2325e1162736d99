//! A comparison as JUnit XML: a test case for each gate or, without gates, for each event.

use std::io::{self, Write};

use super::Comparison;
use super::gates::Verdict;
use crate::style::{Style, xml};

pub fn write(out: &mut impl Write, comparison: &Comparison, rows: usize) -> io::Result<()> {
    let mut table = Vec::new();
    super::text::write(&mut table, comparison, rows, Style::default())?;
    let table: Vec<_> = String::from_utf8_lossy(&table).lines().map(xml).collect();
    let table = table.join("\n");

    let gates = comparison.gates.iter().map(|gate| {
        let subject = [gate.event.as_deref(), gate.function.as_deref().or(Some("total"))];
        (subject.into_iter().flatten().collect::<Vec<_>>().join(" "), gate.verdict, &*gate.message)
    });
    let mut cases: Vec<_> = gates.collect();
    if cases.is_empty() {
        let events = comparison.events.iter();
        cases.extend(events.map(|event| (format!("{} total", event.name), Verdict::Passed, "")));
    }
    let count = |verdict| cases.iter().filter(|case| case.1 == verdict).count();
    let (tests, failures, errors) = (cases.len(), count(Verdict::Failed), count(Verdict::Unknown));
    let counts = format!(r#"tests="{tests}" failures="{failures}" errors="{errors}""#);

    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(out, "<testsuites {counts}>\n<testsuite name=\"stackwire diff\" {counts}>")?;
    for (name, verdict, message) in &cases {
        let outcome = match verdict {
            Verdict::Passed => String::new(),
            Verdict::Failed => format!(r#"<failure message="{}">{table}</failure>"#, xml(message)),
            Verdict::Unknown => format!(r#"<error message="{}"/>"#, xml(message)),
        };
        writeln!(
            out,
            r#"<testcase classname="stackwire.diff" name="{}">{outcome}</testcase>"#,
            xml(name)
        )?;
    }
    writeln!(out, "<system-out>{table}</system-out>\n</testsuite>\n</testsuites>")
}
