//! Calls that are seen through patches, judged by what programs pass, count and time for themselves.

mod corpus;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::*;

fn called() -> Workload {
    Workload::new("called.c").flags("-pthread")
}

/// The objects that `trace --json` prints, and all that it says besides.
fn traced(host: &Host, options: &str) -> (Vec<Value>, String) {
    let outcome = host.typed(&format!("trace root@board --json {options}")).success();
    (json_lines(&outcome.stdout), outcome.stderr)
}

fn counts(calls: &[Value]) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    calls
        .iter()
        .for_each(|it| *counts.entry(it["fields"]["name"].as_str().unwrap()).or_default() += 1);
    counts
}

/// A chemd5sum of each file's code, as the process has it.
fn code_of(board: &Lease, pid: &str) -> String {
    board.run(&format!(
        "grep 'r-xp.* /' /proc/{pid}/maps | tr - ' ' | while read from to rest; do
           dd if=/proc/{pid}/mem bs=4096 skip=$((0x$from / 4096)) count=$(((0x$to - 0x$from) / 4096)) 2>/dev/null | md5sum
         done"
    ))
}

#[test]
fn arguments_and_results_are_right_with_hard_and_soft_float_and_on_aarch64() {
    let soft = called().flags("-march=armv7-a -mthumb -static");
    let cases = [
        (Spec::a15(), Arch::Arm, called()),
        (Spec::a15(), Arch::Arm, called().flags("-marm")),
        (Spec::a15(), Arch::Armel, soft),
        (Spec::aarch64(), Arch::Aarch64, called().flags("-mbranch-protection=standard")),
        (Spec::aarch64(), Arch::Arm, called().flags("-static")),
    ];
    for (spec, arch, workload) in cases {
        let board = guest(spec.icount());
        let (program, host) =
            (board.push(&workload.build(arch).unwrap()).unwrap(), Host::on(&board));
        let (calls, said) = traced(
            &host,
            &format!("-g -o kept.rec --calls wide --calls real -- {program} arguments"),
        );
        let [wide, real] = [0, 1].map(|index| &calls[index]["fields"]);
        assert_eq!(
            wide["args"],
            json!([-7, -5_000_000_000i64, "0x1234", -2, 4_000_000_000u32]),
            "{arch:?}"
        );
        assert_eq!(real["args"], json!([1.5, -2.25, 3, 0.125]), "{arch:?}");
        assert!(said.contains(&format!("\n{}\n{}\n", wide["result"], real["result"])), "{said}");
        for call in &calls {
            let frames = Vec::from_iter(items(&call["frames"]).iter().map(|it| &it["function"]));
            assert_eq!(
                (frames[0], frames[2], &call["end"]),
                (&call["fields"]["name"], &json!("main"), &json!("complete"))
            );
        }
        host.typed("script kept.rec").success().prints(
            "real(float narrow=1.5, double broad=-2.25, int count=3, float after=0.125) = -0.5 <",
        );
    }
}

#[test]
fn calls_are_seen_in_children_in_libraries_and_in_a_plugin_from_its_first_instruction() {
    for spec in [Spec::a15(), Spec::aarch64()] {
        let board = guest(spec.icount());
        let (program, host) = (board.install(&called()), Host::on(&board));
        let plugin = board.install(&Workload::new("called_plugin.c").flags("-shared -fPIC"));
        let wanted = format!(
            "--calls {program}:step --calls {plugin}:plugin_* --calls malloc --calls ioctl --calls pthread_mutex_lock"
        );
        let job = format!("{program} family {plugin}; :");
        let line = format!("trace root@board --json {wanted} -- sh -c");
        let outcome = host.run(&Vec::from_iter(line.split(' ').chain([&*job]))).success();
        assert!(!outcome.stderr.contains("missing"), "{}", outcome.stderr);
        let calls = json_lines(&outcome.stdout);
        let with = |name: &str, index: usize, value: i64| {
            let is_it = |call: &&Value| {
                call["fields"]["name"] == name && call["fields"]["args"][index] == value
            };
            calls.iter().filter(is_it).count()
        };
        assert_eq!(
            [
                with("step", 0, 1),
                with("step", 0, 2),
                with("malloc", 0, 4321),
                with("ioctl", 1, 0x5401)
            ],
            [1, 1, 4, 1]
        );
        assert!(counts(&calls)["plugin_work"] == 4 && counts(&calls)["pthread_mutex_lock"] > 0);
    }
}

#[test]
fn durations_are_within_five_microseconds_of_the_programs_own_and_stacks_stay_whole() {
    let board = guest(Spec::a15().icount());
    let (program, host) = (board.install(&called()), Host::on(&board));
    let (calls, said) = traced(&host, &format!("--calls work -- {program} timed"));
    let own = Vec::from_iter(said.lines().filter_map(|line| line.parse::<f64>().ok()));
    let mut errors = Vec::from_iter(
        own.iter().zip(&calls).map(|(own, it)| (own - figure(&it["fields"]["duration_ns"])).abs()),
    );
    errors.sort_by(f64::total_cmp);
    // An interrupt or a page fault may fall between the program's clock and ours.
    assert!(calls.len() == 20 && errors[17] < 5000.0, "{errors:?}");

    host.typed(&format!("record root@board -F 9973 --time-calls work -- {program} signals"))
        .success();
    assert_eq!(host.json(&["spans", "--json"])["spans"][0]["count"], 8000);
    let mut samples = host.script();
    samples.retain(|sample| sample.functions().iter().any(|it| ["work", "on_timer"].contains(it)));
    // The timer may also fire after `main` has returned.
    let has_root = |it: &Sample| it.functions().iter().any(|it| ["main", "exit"].contains(it));
    let broken = samples.iter().find(|it| !it.is_complete() || !has_root(it));
    assert!(
        samples.len() > 500 && broken.is_none(),
        "{:?}",
        broken.map(|it| (it.functions(), &it.end))
    );
    assert!(
        host.script()
            .iter()
            .all(|it| it.frames.iter().all(|frame| !format!("{frame:?}").contains("[stackwire")))
    );
}

#[test]
fn stacks_come_on_a_kernel_without_the_macro_and_a_stripped_function_has_its_name_from_report() {
    let board = guest(Spec::no_macro().icount());
    let host = Host::on(&board);
    let lua = |options: &str| {
        let line = format!("trace root@board --json {options} -- lua5.4 -e print(1)");
        json_lines::<Value>(&host.typed(&line).success().stdout)
    };
    let calls = lua("-g --calls lua_tolstring");
    assert!(calls.iter().all(|it| it["end"] == "complete"), "{calls:?}");
    let mut callers =
        calls.iter().flat_map(|it| items(&it["frames"])).filter_map(|it| it["function"].as_str());
    let stripped = callers.find(|it| it.starts_with("lua5.4+0x")).unwrap();
    assert_eq!(lua(&format!("--calls {stripped}"))[0]["fields"]["name"], stripped);
}

#[test]
fn a_cancelled_thread_runs_its_destructors_with_all_of_the_c_library_probed() {
    for spec in [Spec::a15(), Spec::aarch64()] {
        let board = guest(spec.icount());
        let program =
            board.install(&Workload::new("cancelled.cpp").flags("-pthread -static-libstdc++"));
        let trace = format!("trace root@board --summary --calls libc.so:* -- {program}");
        Host::on(&board)
            .typed(&trace)
            .success()
            .prints("20 destroyed")
            .says("`pthread_cancel` can unwind");
    }
}

#[test]
fn a_static_program_is_seen_when_it_is_started_through_the_shell() {
    let board = guest(Spec::a15().icount());
    let program = board.install(&called().flags("-static"));
    let (calls, said) = traced(&Host::on(&board), &format!("--calls step -- {program} shell"));
    assert!(calls.len() == 1 && !said.contains("missing"), "{calls:?} {said}");
}

#[test]
fn a_function_that_is_called_too_often_is_let_go_and_the_others_stay() {
    let board = guest(Spec::a15().icount());
    let (program, host) = (board.install(&called()), Host::on(&board));
    let outcome = host
        .typed(&format!("record root@board --time-calls step --time-calls work -- {program} hot"));
    outcome.success().says("`step` was let go").prints(&board.run(&format!("{program} hot")));
    let spans = host.typed("spans --json").success().says("`step` was let go").json();
    let [hot, calm] =
        ["step", "work"].map(|name| figure(&item(&spans["spans"], "name", name)["count"]));
    assert!(hot < 200_000.0 && calm == 20.0, "{hot} {calm}");
}

#[test]
fn what_cannot_be_patched_safely_is_refused_and_left_as_it_was() {
    let board = guest(Spec::aarch64().icount());
    let (program, host) = (board.install(&called()), Host::on(&board));
    let trace = |options: &str| host.typed(&format!("trace root@board --calls {options}"));
    trace(&format!("step -- {program} sandboxed"))
        .success()
        .prints("sandboxed 11")
        .says("seccomp filter");
    trace(&format!("nothing -- {program}")).exits(1).says("no function `nothing`");
    trace(&format!("memcpy -- {program}")).exits(1).says("the loader chooses");
    trace(&format!("{program}:step -a")).exits(1).says("Leave out -a");

    let start = format!(
        "sleep 99 | {program} sandboxed >/tmp/out 2>&1 & until grep -q 11 /tmp/out; do sleep 0.1; done"
    );
    let running =
        board.change(&format!("{{ {start}; }} >/dev/null 2>&1"), "killall sleep; rm /tmp/out");
    trace("step -p called").exits(1).says("seccomp filter");
    drop(running);

    let start = "strace -o /dev/null sleep 99 >/dev/null 2>&1 & until pidof sleep; do usleep 99999; done; usleep 300000";
    let traced = board.change(start, "killall sleep");
    trace("malloc -p sleep").exits(1).says("debugger");
    drop(traced);

    let _changed = board.change("sleep 99 >/dev/null 2>&1 & usleep 300000", "killall sleep");
    let overwrite = "pid=$(pidof sleep); grep -m1 'r-xp.*libc' /proc/$pid/maps | tr - ' ' | { read from rest;
        dd if=/dev/zero of=/proc/$pid/mem bs=4096 seek=$((0x$from / 4096 + 128)) count=32 conv=notrunc; }";
    board.run(overwrite);
    let pid = board.run("pidof sleep");
    let before = code_of(&board, pid.trim());
    trace("malloc -p sleep").exits(1).says("its code differs");
    assert_eq!(code_of(&board, pid.trim()), before);
}

/// One round in `killed` ends with SIGKILL for both of the agent's processes, at any moment.
fn survives(spec: Spec, threads: u32, rounds: u32, killed: u32) {
    let board = guest(spec);
    let (program, host) = (board.install(&called()), Host::on(&board));
    let start = format!(
        "cd /tmp; {program} busy {threads} >busy.out 2>&1 & until [ -s busy.out ]; do sleep 0.1; done"
    );
    let _running = board.change(&start, "cd /tmp; killall -q called; rm -f stop busy.out");
    let pid = board.run("pidof called").trim().to_owned();
    let before = code_of(&board, &pid);
    for round in 0..rounds {
        eprintln!("round {round}");
        // The stubs of so many functions do not fit behind the code.
        let functions = ["pass", "* --calls libc.so:a*"][round as usize % 2];
        let line = format!("trace root@board -p {pid} --calls {functions} --summary --json");
        if round % killed == killed - 1 {
            let is_patched = format!(
                "[ \"$(awk '/^Anonymous/ {{ print $2; exit }}' /proc/{pid}/smaps)\" != 0 ]"
            );
            let mut tracing = host.spawn(&Vec::from_iter(line.split(' ')));
            tracing.wait_for("A probe takes");
            board.run(&format!(
                "until {is_patched}; do :; done; usleep {}; kill -9 {AGENT_PIDS}",
                round * 7919 % 300 * 1000
            ));
            tracing.wait().exits(1);
            eventually("its code is as before", || code_of(&board, &pid) == before);
        } else {
            let summary = host.typed(&format!("{line} --duration 30ms")).success().json();
            assert!(figure(&item(&summary["summary"], "name", "pass")["calls"]) > 0.0);
            assert_eq!(code_of(&board, &pid), before, "round {round}");
        }
    }
    let stubs =
        board.run(&format!("grep -c 'r-xp 00000000 00:00 0 *$' /proc/{pid}/maps; touch /tmp/stop"));
    // One for the C library, and perhaps one for the program, however many rounds there were.
    assert!(["1", "2"].contains(&stubs.trim()), "{stubs}");
    eventually("it ends by itself", || board.run("cat /tmp/busy.out") == "ready\nright\n");
}

#[test]
fn a_busy_program_has_its_own_code_back_however_the_agent_ends() {
    survives(Spec::a15().icount(), 3, 4, 3);
}

#[test]
#[ignore = "soak: it takes an hour on two cores"]
fn eight_busy_threads_on_two_cores_survive_500_rounds() {
    survives(Spec::a15(), 8, 500, 5);
}
