//! The harm suite. Programs give the same output and status under each instrument as they do alone,
//! and the board is afterwards as it was. `cargo xtask soak harm` runs the long set.

mod heap;
mod marks;
mod processes;
mod programs;

use crate::harness::*;
use programs::Program;

/// The flags of `record`. `TIMED` stands for a function of each program, and `EVERY` for all that they have.
const INSTRUMENTS: [&str; 10] = [
    "--sampler ptrace",
    "--heap",
    "EVERY",
    "--marks TIMED",
    "--sched --tracks all,log --trigger-fifo /tmp/trigger",
    "-F 997",
    "--heap --heap-interval 1",
    "--irq",
    "--hold -e page-faults",
    "-e sched:sched_stat_wait --stacks lean",
];
/// So many of the first ones are in CI.
const SHORT_SET: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Command,
    Attached,
    /// Attached, and both of the agent's processes get SIGKILL while the programs work.
    Killed,
}

const LIBRARY: &str = "/w/libstackwire-heap.so";

/// The agent's own file stays, and so does the ring that the marks' header makes by itself.
const BOARD_STATE: &str = "
    find /tmp /dev/shm /run /etc /var /home /root | grep -v '^/tmp/stackwire-[0-9]*\\(/agent-.*\\)\\?$' | sort
    cat /proc/mounts; cd /proc/sys; grep . kernel/perf_* kernel/sched_schedstats debug/* 2>/dev/null
    cd /sys/kernel/tracing; grep . tracing_on trace_clock current_tracer set_event options/markers ?probe_events
    od -An -tx1 -j4 -N1 /dev/shm/stackwire-marks-0; ps -o comm | grep -x 'stackwire.*\\|cat\\|sleep'; true";

/// Puts the heap library at [`LIBRARY`].
fn install_library(board: &Lease) {
    let (host, machine) = (Host::new(), board.run("uname -m"));
    host.run(&["board-files", machine.trim(), "image"]).success();
    board.push_to(&host.path("image/usr/lib/libstackwire-heap.so"), LIBRARY).unwrap();
}

/// A run after a killed one tidies up, and a FIFO's keeper takes a second to leave.
fn assert_as_before(board: &Lease, before: &str, what: &str) {
    let is_same =
        (0..20).any(|_| board.run(BOARD_STATE) == before || board.run("sleep 0.5") == "-");
    let after = board.run(BOARD_STATE);
    let only_in = |one: &str, other: &str| {
        Vec::from_iter(
            one.lines().filter(|it| !other.lines().any(|line| line == *it)).map(String::from),
        )
    };
    assert!(
        is_same,
        "{what}: gone {:?}, new {:?}",
        only_in(before, &after),
        only_in(&after, before)
    );
}

/// Each program's output, and its status.
fn results(board: &Lease, programs: &[Program]) -> Vec<String> {
    let result = |Program { name, .. }: &Program| {
        board.run(&format!("cd /w/harm; until [ -s {name}.status ]; do sleep 0.1; done; cat {name}.status; head -c 500 {name}.out; md5sum {name}.out; rm {name}.*"))
    };
    programs.iter().map(result).collect()
}

fn one_after_another(programs: &[Program]) -> String {
    let line = |Program { name, command, input, .. }: &Program| {
        format!("{input} | {command} >/w/harm/{name}.out 2>&1; echo $? >/w/harm/{name}.status; ")
    };
    programs.iter().map(line).collect()
}

/// Each waits for its input. It gives their pids.
fn start(board: &Lease, programs: &[Program], preload: &str) -> String {
    let start = |Program { name, command, .. }: &Program| {
        board.run(&format!(
            "cd /w/harm; mkfifo {name}.in; sleep 9999 <>{name}.in >/dev/null 2>&1 & echo $! >{name}.holder
             {{ {preload} {command} <{name}.in >{name}.out 2>&1 & echo $! >{name}.pid; wait $!; echo $? >{name}.status; }} >/dev/null 2>&1 &
             until [ -s {name}.pid ] && grep -q 'State:.S' /proc/$(cat {name}.pid)/status && [ -p /proc/$(cat {name}.pid)/fd/0 ]; do sleep 0.1; done
             sleep 0.3; cat {name}.pid"
        ))
    };
    Vec::from_iter(programs.iter().map(|it| start(it).trim().to_owned())).join(",")
}

fn feeding(programs: &[Program]) -> String {
    let feed = |Program { name, input, .. }: &Program| {
        format!("{{ {{ kill $(cat {name}.holder); {input}; }} >{name}.in; }} >/dev/null 2>&1 & ")
    };
    format!("cd /w/harm; {}", String::from_iter(programs.iter().map(feed)))
}

fn attach(board: &Lease, host: &Host, programs: &[Program], record: &[&str], way: Way) {
    let preload =
        if record.contains(&"--heap") { format!("LD_PRELOAD={LIBRARY}") } else { String::new() };
    let mut recording = host.spawn(&[record, &["-p", &start(board, programs, &preload)]].concat());
    recording.wait_for("Ctrl-C ends it");
    let kill = format!("sleep 0.7; kill -9 {AGENT_PIDS}; [ ! -s {}.status ]", programs[0].name);
    board.run(&(feeding(programs) + if way == Way::Killed { &kill } else { "" }));
    recording.wait().exits(i32::from(way == Way::Killed));
}

fn finds_no_difference(
    spec: Spec,
    programs: fn(&Lease) -> Vec<Program>,
    instruments: &[&str],
    ways: &[Way],
) {
    let board = guest(spec);
    let programs = programs(&board);
    install_library(&board);
    board.run(&format!("mkdir -p /w/harm; {}", one_after_another(&programs)));
    let alone = results(&board, &programs);
    assert!(alone[0].starts_with("7\n0 faults"), "{alone:?}");
    Host::on(&board).typed("record root@board --no-fetch -- true").success();
    let before = board.run(BOARD_STATE);
    let timed =
        programs.iter().filter_map(|it| Some(format!("--time-calls={}:{}", it.path, it.function?)));
    let timed = Vec::from_iter(timed).join(" ");
    let every =
        Vec::from_iter(programs.iter().map(|it| format!("--time-calls={}:*", it.path))).join(" ");
    for (instrument, &way) in
        instruments.iter().flat_map(|it| ways.iter().map(move |way| (it, way)))
    {
        let (host, flags) =
            (Host::on(&board), instrument.replace("TIMED", &timed).replace("EVERY", &every));
        let record = Vec::from_iter(
            ["record", "root@board", "--no-fetch"].into_iter().chain(flags.split(' ')),
        );
        let (what, is_heap) = (format!("{instrument}, {way:?}"), flags.contains("--heap"));
        let chosen =
            Vec::from_iter(programs.iter().zip(&alone).filter(|it| it.0.is_dynamic || !is_heap));
        let (programs, alone): (Vec<Program>, Vec<String>) =
            chosen.into_iter().map(|it| (it.0.clone(), it.1.clone())).unzip();
        match way {
            Way::Command => {
                _ = host
                    .run(
                        &[&record[..], &["--", "sh", "-c", &one_after_another(&programs)]].concat(),
                    )
                    .success()
            }
            _ => attach(&board, &host, &programs, &record, way),
        }
        assert_eq!(results(&board, &programs), alone, "{what}");
        if way == Way::Killed {
            host.typed("record root@board --no-fetch -- true").success();
        } else if !flags.contains("--trigger") {
            assert!(host.info().samples > 10, "{what}: {:?}", host.info());
        }
        assert_as_before(&board, &before, &what);
    }
}

/// It looks while they wait, and then again and again while they work.
fn stacks_makes_no_difference(spec: Spec, programs: fn(&Lease) -> Vec<Program>, lacks: &[&str]) {
    let board = guest(spec);
    let (programs, host) = (programs(&board), Host::on(&board));
    board.run(&format!("mkdir -p /w/harm; {}", one_after_another(&programs)));
    let alone = results(&board, &programs);
    let _old = (!lacks.is_empty()).then(|| board.lacking(lacks));
    host.typed("stacks root@board -p 1").success();
    let before = board.run(BOARD_STATE);
    host.run(&["stacks", "root@board", "-p", &start(&board, &programs, "")]).success();
    board.run(&feeding(&programs));
    let mut looks = 0;
    while board.run("ls /w/harm").matches(".status").count() < programs.len() {
        host.typed("stacks root@board -a").success();
        looks += 1;
    }
    assert!(looks > 0);
    assert_eq!(results(&board, &programs), alone);
    assert_as_before(&board, &before, "stacks");
}

#[test]
fn a_program_that_checks_itself_does_not_notice_stacks() {
    stacks_makes_no_difference(Spec::a15().icount(), programs::own, &[]);
}

#[test]
#[ignore = "soak: it takes long"]
fn no_program_notices_stacks() {
    stacks_makes_no_difference(Spec::a9(), programs::all, &[]);
    stacks_makes_no_difference(Spec::a9(), programs::all, &["stack_dumps"]);
    stacks_makes_no_difference(Spec::aarch64(), programs::all, &[]);
}

const EVERY_WAY: [Way; 3] = [Way::Command, Way::Attached, Way::Killed];

#[test]
fn a_program_that_checks_itself_notices_no_instrument_on_arm() {
    finds_no_difference(Spec::a15().icount(), programs::own, &INSTRUMENTS[..SHORT_SET], &EVERY_WAY);
}

#[test]
#[ignore = "soak: it needs two cores on the host's clock"]
fn a_program_that_checks_itself_notices_no_instrument_on_two_cores() {
    for spec in [Spec::a9(), Spec::aarch64()] {
        finds_no_difference(spec, programs::own, &INSTRUMENTS[..SHORT_SET], &EVERY_WAY);
    }
}

#[test]
#[ignore = "soak: it takes ten minutes"]
fn no_program_notices_any_instrument_on_arm() {
    finds_no_difference(Spec::a9(), programs::all, &INSTRUMENTS, &EVERY_WAY);
}

#[test]
#[ignore = "soak: it takes ten minutes"]
fn no_program_notices_any_instrument_on_aarch64() {
    finds_no_difference(Spec::aarch64(), programs::all, &INSTRUMENTS, &EVERY_WAY);
}
