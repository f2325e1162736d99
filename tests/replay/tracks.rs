//! Load, memory and sensors beside the stacks.

use crate::harness::*;
use crate::streams::*;

const INTERVAL: f64 = 100e6;

#[test]
fn growth_a_burst_and_a_step_appear_beside_the_stacks_that_caused_them() {
    let disk = std::cell::OnceCell::new();
    let with_disk = || private_guest(disk.get_or_init(|| Disk::empty().unwrap()).guest().icount());
    let host = replayed_on("phases", with_disk, |studio| {
        let phases = studio.install(Workload::new("phases.c"));
        studio.board.run("echo 40000 >/tmp/sensor");
        studio.record(&format!("--tracks all,die=/tmp/sensor -- {phases} /dev/vda /tmp/sensor"));
        studio.host.typed("list root@board track").success().prints("io.vda.write");
    });
    snapshot_readers("phases", &host, &["tracks"]);
    let (tracks, samples) = (host.json(&["tracks", "--json"])["tracks"].clone(), host.script());
    let assert_beside = |function: &str, time: f64| {
        let times = Vec::from_iter(
            samples.iter().filter(|it| it.has_chain(&[function])).map(|it| it.offset_ns as f64),
        );
        assert!(
            time >= times[0] - INTERVAL && time <= times[times.len() - 1] + INTERVAL * 1.05,
            "{function} {time} {times:?}"
        );
    };
    let memory = points(&tracks, "phases.memory");
    let (low, high) = (memory[1].1, memory[memory.len() - 2].1);
    assert_near(high - low, f64::from(32 << 20), 0.02);
    assert_beside("grow", memory.iter().find(|it| it.1 > (low + high) / 2.0).unwrap().0);
    let written = points(&tracks, "io.vda.write");
    assert_near(track_total(&written), f64::from(8 << 20), 0.02);
    assert_beside("save", written.iter().find(|it| it.1 > 0.0).unwrap().0);
    let die = points(&tracks, "die");
    assert_eq!((die[0].1, die[die.len() - 1].1), (40_000.0, 90_000.0));
    assert_beside("heat", die.iter().find(|it| it.1 > 40_000.0).unwrap().0);
    host.typed("tracks").success().prints("cpu0.load").prints("█");
}
