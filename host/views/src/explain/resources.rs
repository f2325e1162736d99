//! Memory that keeps growing, and CPUs that were slowed down.

use anyhow::Result;
use stackwire_profile::units::size;
use stackwire_profile::{Role, WarningCode};

use super::{Case, Finding, Kind, NAME_WIDTH};
use crate::query::health;
use crate::query::heap::{Gone, Heap, Trend};
use crate::query::names::shorten;
use crate::sched::Stack;
use crate::style::bars;
use crate::text::leaks;

pub(super) fn add(case: &mut Case) -> Result<()> {
    let (profile, filter) = (case.profile, &case.options.filter);
    if let Some(event) = profile.metadata.event_with(Role::Held) {
        let heap = Heap::new(profile, filter, &case.scope, event);
        for site in heap.sites().into_iter().filter(|site| site.trend == Trend::Growing) {
            let title = format!(
                "What `{}` allocates keeps growing, to {} so far.",
                shorten(&site.function, NAME_WIDTH),
                size(site.held.weight)
            );
            let plot =
                format!("Over the recording: {}", bars(site.levels.map(|bytes| bytes as f64)));
            let evidence = leaks::remarks(&site).chain([plot]).collect();
            let finding = Finding::new(Kind::Leak, title, case.reader("report", &["--leaks"]));
            case.findings.push(Finding {
                evidence,
                stack: Some(Stack::of(&site.sample)),
                // What the program gave back in the end comes after what it never did.
                weight: if matches!(site.gone, Some((Gone::FreedAtExit, _))) {
                    0
                } else {
                    site.held.weight
                },
                ..finding
            });
        }
    }
    for warning in health::warnings(profile) {
        let kind = match warning.code {
            WarningCode::CpuThrottled => Kind::Throttling,
            WarningCode::MemoryGrew if profile.metadata.heap_interval.is_none() => {
                case.cannot_tell("which function holds that memory", "--heap");
                Kind::Leak
            }
            _ => continue,
        };
        let mut lines = warning.message.lines().map(String::from);
        let title = format!("Tracks show that {}", lines.next().unwrap_or_default());
        case.findings.push(Finding {
            evidence: lines.collect(),
            ..Finding::new(kind, title, case.reader("tracks", &[]))
        });
    }
    Ok(())
}
