//! What the workloads `dropout.c` and `waits.c` must be seen to wait for.

use super::{Host, Sample};
use serde_json::Value;

/// Each is as long as a real dropout.
pub const PLANTED_FAULTS: &str = "0.3 20 lock@53 hog@123 call@203 busy";

/// The user functions of a wait, a waker or a thread that ran instead.
pub fn functions_of(of: &Value) -> Vec<&str> {
    let frames = of["frames"].as_array().into_iter().flatten();
    let user = frames.filter(|frame| frame["kernel"] == false);
    user.filter_map(|frame| frame["function"].as_str()).collect()
}

#[track_caller]
fn assert_is(actor: &Value, comm: &str, chain: [&str; 2]) {
    let has_chain = functions_of(actor).windows(2).any(|pair| pair == chain);
    assert!(
        actor["comm"] == comm && has_chain,
        "not {comm} in {chain:?}: {:?}",
        functions_of(actor)
    );
}

/// Of a recording of `dropout.c` with [`PLANTED_FAULTS`] on guest time, where a busy host causes no wait.
pub fn assert_planted_faults_come_first(host: &Host) {
    host.run(&["sched", "-n4"]).success().prints("Priority inversion");
    let sched = host.json(&["sched", "--json"]);
    let mut worst: Vec<_> = sched["worst"].as_array().unwrap().iter().take(3).collect();
    worst.sort_by_key(|wait| wait["offset_ns"].as_u64());
    let [lock, hog, call] = worst[..] else { panic!("{sched:#}") };
    for (wait, kind) in [(lock, "blocked"), (hog, "runnable"), (call, "blocked")] {
        assert_eq!(wait["kind"], kind);
        assert_eq!(wait["priority_inversion"], wait == lock);
        assert!(wait["duration_ns"].as_u64() > Some(15_000_000));
    }

    assert_is(lock, "audio", ["read_settings", "audio_loop"]);
    assert_is(&lock["waker"], "logger", ["flush_log", "logger_loop"]);
    assert_is(&lock["ran_instead"][0], "logger", ["spin", "flush_log"]);
    assert_is(hog, "audio", ["sleep_until", "audio_loop"]);
    assert_is(&hog["ran_instead"][0], "video", ["spin", "render_frame"]);
    assert!(hog["ran_instead"][0]["priority"].as_i64() < hog["priority"].as_i64());
    assert_is(call, "audio", ["load_sample", "audio_loop"]);
    assert!(call["waker"]["context"] != "task" || call["waker"]["comm"] != "logger");
}

const WAITS: [&str; 4] = ["in_sleep", "in_poll", "in_read", "in_futex"];

/// Asserts that the waits come in the program's order, and that 99% have their whole stack.
pub fn assert_true_stacks_for_waits(samples: &[Sample], rounds: usize, source: &str) {
    let blocked: Vec<_> =
        samples.iter().filter(|sample| sample.fields["prev_state"] == 1).collect();
    let mut next = 0;
    let (mut whole, mut skipped) = (0, 0);
    for sample in blocked.iter().filter(|sample| sample.end != "no-registers") {
        let wait = WAITS
            .iter()
            .position(|wait| sample.has_chain(&[wait, "main"]))
            .unwrap_or_else(|| panic!("{sample:?}"));
        assert_eq!(sample.stack_source.as_deref(), Some(source));
        skipped += (wait + 4 - next) % 4;
        next = (wait + 1) % 4;
        whole += usize::from(sample.is_complete());
    }
    println!("{whole} of {} waits have their stack, by {source}", blocked.len());
    // A wait that is over before it begins makes no switch. A wrong stack would skip three.
    assert!(
        blocked.len() * 10 >= rounds * 4 * 9 && skipped <= rounds * 4 - whole,
        "{} waits, {skipped} skipped",
        blocked.len()
    );
    assert!(whole * 100 >= blocked.len() * 99, "{whole} of {}", blocked.len());
}

/// The switches of `waits.c` in its loop.
pub fn switches(host: &Host) -> Vec<Sample> {
    assert_eq!(host.info().events, ["sched:sched_switch"]);
    let mut samples = host.script();
    assert!(samples.iter().flat_map(|sample| &sample.frames).all(|frame| frame.address != "0x0"));
    samples.retain(|sample| sample.comm.as_deref() == Some("looping"));
    samples
}
