//! Recordings that are too large for one page.

use stackwire_profile::units::count;
use stackwire_profile::{Sample, StackId};

use super::*;

/// 100,000 stacks, 30 frames deep, with uneven periods. Unless they are all equally hot, which is harder
/// than real code, each sample falls among a tenth of them, or a tenth of those, and so on.
fn million(is_even: bool) -> Profile {
    let mut random = generator();
    let mut builder = Builder::new();
    (0..2000).for_each(|number| _ = builder.add(&format!("module::function_{number}"), 1));
    (1..16).for_each(|number| _ = builder.thread(100, 100 + number, &format!("worker-{number}")));
    let mut profile = builder.finish();
    let mut levels = vec![vec![(StackId::EMPTY, 0)]];
    for depth in 1..=30u64 {
        let callers = &levels[levels.len() - 1];
        let level = (0..11 * depth * depth).map(|index| {
            let (caller, thread) = callers[random(callers.len() as u64) as usize];
            let stack = profile.stacks.push(caller, LocationId(random(2000) as u32));
            (stack, if depth == 2 { index as u32 % 16 } else { thread })
        });
        let level = level.collect();
        levels.push(level);
    }
    let (stacks, first) = (levels[1..].concat(), profile.samples[0]);
    let samples = (0..1_000_000).map(|index| {
        let (user_stack, thread) = {
            let among = stacks.len() as u64 / if is_even { 1 } else { 10u64.pow(random(5) as u32) };
            stacks[stacks.len() - 1 - random(among) as usize]
        };
        let (offset_ns, period) = (index * MS + random(MS), 900_000 + random(200_000));
        Sample { offset_ns, period, thread, user_stack, ..first }
    });
    (profile.samples, profile.duration_ns) = (samples.collect(), 1_000_000 * MS);
    profile
}

#[test]
fn a_million_samples_of_equally_hot_stacks_are_under_ten_megabytes_and_open_whole() {
    let file = page(million(true));
    assert!(size(&file) < 10_000_000, "{}", size(&file));
    assert_eq!(browse("open", &file)["samples"], 1_000_000);
}

#[test]
fn a_million_samples_take_three_megabytes_and_any_range_has_the_figures_of_report() {
    let file = page(million(false));
    assert!(size(&file) <= 3_000_000, "{}", size(&file));
    let shown = browse("omissions", &file);
    let [from, to] = [0, 1].map(|end| shown["range"][end].as_str().unwrap());
    let notice = shown["notice"].as_str().unwrap();
    assert!(
        notice.contains("summed within steps of")
            && notice.ends_with(&format!("stackwire view --from {from} --to {to}")),
        "{notice}"
    );
    let filter = Filter { from: from.parse().ok(), to: to.parse().ok(), ..Filter::default() };
    let report = reported(&million(false), &filter);
    let selected = format!(
        "{} of 1,000,000 samples · {}",
        count(report["samples"].as_u64().unwrap()),
        duration(report["weight"].as_u64().unwrap())
    );
    assert_eq!(shown["selected"], selected);
    for (row, function) in report["functions"].as_array().unwrap().iter().take(50).enumerate() {
        let share = |key: &str| {
            json!(format!(
                "{:.2}%",
                100.0 * function[key]["weight"].as_f64().unwrap()
                    / report["weight"].as_f64().unwrap()
            ))
        };
        assert_eq!(
            [0, 1, 2].map(|column| shown["functions"][column][row].clone()),
            [function["function"].clone(), share("self"), share("total")]
        );
    }
}
