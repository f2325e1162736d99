//! Judging the xruns that `underrun.c` causes.

use super::{Host, Sample};

/// Each xrun's text. The time that it gives must hold one stall, and little else.
#[track_caller]
pub fn xruns_after_stalls(host: &Host) -> Vec<String> {
    const MILLISECOND: u64 = 1_000_000;
    let samples = host.script();
    let stalls =
        Vec::from_iter(samples.iter().filter(|it| it.functions().contains(&"scan_library")));
    let judge = |xrun: &Sample| {
        let text = xrun.fields["text"].as_str().unwrap().to_owned();
        let late = text.split_once(", ").unwrap().1.split_once(" ms after").expect(&text).0;
        let late = (late.parse::<f64>().unwrap() * MILLISECOND as f64) as u64;
        let within = |length| {
            let window = xrun.offset_ns.saturating_sub(length)..xrun.offset_ns;
            stalls.iter().filter(|it| window.contains(&it.offset_ns)).count()
        };
        // The text is rounded.
        let (inside, near) = (within(late + MILLISECOND / 10), within(200 * MILLISECOND));
        assert!(inside > 0 && inside == near, "{text}: {inside} of {near} samples");
        assert!(late < 90 * MILLISECOND, "{text}");
        text
    };
    samples.iter().filter(|it| it.event == "xrun").map(judge).collect()
}
