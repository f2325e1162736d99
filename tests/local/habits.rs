//! What people who come from perf type. And no flag is ignored in silence.

use crate::harness::*;

/// A machine with a released recording under the name `a.rec`.
fn with_recording(name: &str) -> Host {
    let host = Host::new();
    let recording = xtask::workspace().join(format!("tests/recordings/{name}.rec"));
    std::fs::copy(recording, host.path("a.rec")).unwrap();
    host
}

#[test]
fn report_takes_perfs_spellings_with_perfs_meaning() {
    let host = with_recording("version-1");
    let printed = |line| host.typed(line).success().stdout;
    for (perfs, ours) in [
        ("report -i a.rec --stdio", "report a.rec"),
        ("report -n a.rec", "report a.rec"),
        ("report -i a.rec -n --stdio", "report a.rec"),
        ("report -i a.rec --children", "report a.rec --sort total"),
        ("report -i a.rec --sort dso", "report a.rec --sort module"),
        ("report -i a.rec --sort comm,dso,symbol", "report a.rec --sort comm,module,function"),
        ("report -i a.rec --symfs .", "report a.rec --sysroot ."),
    ] {
        assert_eq!(printed(perfs), printed(ours), "{perfs}");
    }
    assert!(printed("report a.rec --sort dso").contains("Samples  Module\n"));
    assert!(!printed("report a.rec --no-children").contains("Total"));
    let report =
        host.json(&["report", "a.rec", "--json", "--sort", "dso", "--dsos", "[kernel.kallsyms]"]);
    let first = &report["events"][0]["groups"][0];
    assert_eq!((&first["module"], &first["self"]["percent"]), (&"[kernel]".into(), &100.0.into()));
    host.typed("report a.rec --dsos libnone.so").exits(1).says("It has: ");
    host.typed("report a.rec -k no-vmlinux").exits(1).says("no-vmlinux: there is no such file");
}

#[test]
fn script_picks_fields_and_hides_callers() {
    let host = with_recording("version-1");
    let printed = |line| host.typed(line).success().stdout;
    let samples = host.script_with(&["a.rec"]);
    let leaves = samples.iter().map(|it| {
        let leaf = it
            .frames
            .first()
            .map(|it| format!(" {}", it.function.as_deref().unwrap_or("[unknown]")));
        format!("{}:{}", it.event, leaf.unwrap_or_default())
    });
    let flat = printed("script -i a.rec -G -F event,sym").replace(" [inlined]", "");
    assert_eq!(flat.lines().collect::<Vec<_>>(), leaves.collect::<Vec<_>>());
    assert_eq!(printed("script a.rec -F cpu").lines().count(), samples.len());
    assert!(!printed("script a.rec -F -event").contains("cpu-clock"));
    host.typed("script a.rec -F brstack").exits(2).says("There are: comm, pid");
}

#[test]
fn sched_latency_is_the_table_of_threads() {
    let host = with_recording("version-1-sched");
    let table = host.typed("sched latency -i a.rec").success().prints("wake-up latency").stdout;
    assert!(
        !table.contains("Worst") && host.typed("sched a.rec").success().stdout.starts_with(&table)
    );
}

#[test]
fn commands_that_only_perf_has_say_what_to_use() {
    for (line, advice) in [
        ("probe --add mix", "kprobe_events"),
        ("lock record", "stackwire sched"),
        ("kmem stat", "-e kmem:kmalloc"),
        ("mem report", "Nothing here samples"),
        ("archive", "None is needed"),
        ("sched record", "--sched"),
    ] {
        Host::new().typed(line).exits(2).says(advice);
    }
}

#[test]
fn flag_that_has_no_effect_says_so() {
    let host = with_recording("version-1-sched");
    for line in [
        "export a.rec -o a.svg --period",
        "export a.rec -o a.svg --source-dir .",
        "export a.rec -o a.pprof --title x",
        "report a.rec --tree --sort total",
        "report a.rec --source-dir .",
        "script a.rec --json --clock date",
        "sched a.rec -e cpu-clock",
    ] {
        host.typed(line).success().says("no effect");
    }
}

#[test]
fn diff_takes_several_recordings_a_side() {
    let host = with_recording("version-1");
    let diff = host
        .typed("diff --json --fail-above 0 --old a.rec a.rec --new a.rec a.rec a.rec")
        .success()
        .json();
    assert_eq!((&diff["runs"]["new"], &diff["noise_from"]), (&3.into(), &"runs".into()));
    host.typed("diff a.rec a.rec").success().prints("sampling error only");
    host.typed("diff --old a.rec").exits(2).says("--new");
}
