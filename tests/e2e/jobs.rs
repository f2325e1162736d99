//! Ways to name and start a job: perf's spellings, stackwire.toml, and a command's surroundings.

use std::fs;

use crate::harness::*;

const UPTIME: &str = "cut -d' ' -f1 /proc/uptime";

#[test]
fn record_and_top_take_perfs_spellings() {
    let board = guest(Spec::a15().icount());
    let (host, nested) = (Host::on(&board), board.install(&Workload::new("nested.c")));
    host.typed("record root@board -F 99 echo -n -a").success().prints("-a");
    assert_eq!(host.typed(&format!("record -q root@board -m 512 {nested}")).success().stderr, "");
    host.typed(&format!(
        "record root@board -e cpu-clock/freq=99/ -e page-faults/period=5/ {nested}"
    ))
    .success();
    let periods = |event| {
        Vec::from_iter(host.script_with(&["-e", event]).iter().map(|it| it.period.unwrap()))
    };
    assert_eq!((periods("cpu-clock")[0], periods("page-faults")[0]), (1_000_000_000 / 99, 5));
    host.typed("record root@board -m 1G true").exits(1).says("over half");
    let chain = board.install(&Workload::new("chain.c"));
    let start = format!("start-stop-daemon -S -c user -n none -a {chain} -- 999 >/dev/null 2>&1 &");
    let _running = board.change(&format!("{start} until pidof chain; do :; done"), "killall chain");
    host.typed("record root@board -u user --duration 500ms").success();
    assert!(
        host.script().iter().any(|it| it.has_chain(&["burn"]))
            && host.script().iter().all(|it| it.comm.as_deref() != Some("dropbear"))
    );
    host.typed("top root@board --duration 1s").success().prints("burn");
}

#[test]
fn stat_takes_perfs_spellings() {
    let board = guest(Spec::aarch64().icount());
    let (host, nested) = (Host::on(&board), board.install(&Workload::new("nested.c")));
    let fields = host
        .typed(&format!("stat root@board -x, -e task-clock,instructions {nested}"))
        .success()
        .stdout;
    let fields = Vec::from_iter(fields.lines().map(|line| Vec::from_iter(line.split(','))));
    assert_eq!(
        [&fields[0][1..3], &fields[1][1..3]],
        [["msec", "task-clock"], ["", "instructions"]]
    );
    host.typed("stat root@board -d true").success().prints("L1-dcache-loads").prints("task-clock");

    let _running = board.change(
        &format!("{} 999 >/dev/null 2>&1 &", board.install(&Workload::new("mixture.c"))),
        "killall mixture",
    );
    let lines = host
        .typed("stat root@board -p mixture -I 100 --duration 1 -e task-clock --json")
        .success()
        .stdout;
    let lines: Vec<serde_json::Value> = json_lines(&lines);
    let time = |it: &serde_json::Value| figure(&it["events"]["task-clock"]["mean"]);
    let (all, intervals) = lines.split_last().unwrap();
    assert!(
        intervals.len() > 2 && intervals.iter().map(time).sum::<f64>() == time(all),
        "{lines:?}"
    );
    let all = host
        .typed("stat root@board -p mixture --per-thread --duration 500ms -e task-clock --json")
        .success()
        .json();
    assert!(
        items(&all["threads"]).len() == 3
            && items(&all["threads"]).iter().map(time).sum::<f64>() == time(&all),
        "{all}"
    );

    // A group is on the PMU all at once or not at all, so one that cannot fit is refused.
    let many =
        ["r08", "r11", "r008", "r011", "r0008", "r0011", "r00008", "r00011", "r000008"].join(",");
    host.typed(&format!("stat root@board -e {{cycles,instructions}} {nested}"))
        .success()
        .prints("instructions a cycle");
    host.typed(&format!("stat root@board -e {many} true")).success();
    host.typed(&format!("stat root@board -e {{{many}}} true")).exits(1).says("group");
}

#[test]
fn a_command_gets_its_surroundings_and_a_recording_its_delay() {
    let board = guest(Spec::a15().icount());
    let (host, nested) = (Host::on(&board), board.install(&Workload::new("nested.c")));
    let flags = ["record", "root@board", "--env", "A=b c", "--cwd", "/w", "--user", "user"];
    let said = host
        .run(&[&flags[..], &["--", "sh", "-c", "echo $A $PWD $HOME $(id -u); ./nested"]].concat());
    said.success().prints("b c /w /home/user 1000");
    assert!(host.script().iter().any(|sample| sample.has_chain(&["burn", "descend"])));
    host.typed("record root@board --cwd /nowhere true").exits(1).says("cannot start in /nowhere");
    host.typed("record root@board --user nobody true").exits(1).says("no user `nobody`");
    host.typed("record user@board --user trusted true").exits(1).says("--sudo");

    let script = format!(
        "{UPTIME}; cp {nested} /tmp/early; /tmp/early; rm /tmp/early; sleep 2; {nested}; {UPTIME}"
    );
    let delayed = ["record", "root@board", "-D", "1500", "--", "sh", "-c", &script];
    let uptimes = host.run(&delayed).success().stdout;
    let [start, end] = [0, 1].map(|n| uptimes.lines().nth(n).unwrap().parse::<f64>().unwrap());
    let names = Vec::from_iter(host.script().into_iter().filter_map(|sample| sample.comm));
    assert!(names.contains(&"nested".into()) && !names.contains(&"early".into()), "{names:?}");
    assert!(host.info().duration_s < end - start - 0.9);
}

#[test]
fn a_delay_that_is_over_before_the_command_starts_costs_no_samples() {
    let board = guest(Spec::a15().icount());
    let (host, nested) = (Host::on(&board), board.install(&Workload::new("nested.c")));
    host.run(&["record", "root@board", "-D", "1us", "--", &nested]).success();
    assert!(host.script().iter().any(|sample| sample.has_chain(&["burn", "descend"])));
}

#[test]
fn a_process_that_exits_is_said_to_and_follow_takes_each_new_one() {
    let board = guest(Spec::a15().icount());
    let (host, nested) = (Host::on(&board), board.install(&Workload::new("nested.c")));
    board.run("mkfifo /tmp/go; head -n 1 <>/tmp/go >/dev/null 2>&1 & until pidof head; do :; done");
    let mut recording = host.spawn(&["record", "root@board", "-p", "head", "--duration", "100s"]);
    recording.wait_for("Ctrl-C ends it");
    board.run("echo >/tmp/go; rm /tmp/go");
    recording.wait().success().says("have exited").says("-p head --follow");
    let mut recording = host.spawn(&["record", "root@board", "-p", "nested", "--follow"]);
    recording.wait_for("Following");
    board.run(&format!("{nested}; {nested}; xz -c /bin/busybox >/dev/null"));
    recording.press_ctrl_c();
    recording.wait().success();
    let mut tasks = Vec::from_iter(host.script().into_iter().map(|it| (it.pid, it.comm.unwrap())));
    tasks.dedup();
    assert!(tasks.len() == 2 && tasks.iter().all(|task| task.1 == "nested"), "{tasks:?}");
}

#[test]
fn a_named_target_brings_its_flags_and_an_images_own_agent_is_used() {
    let board = guest(Spec::a9());
    let (host, nested) = (Host::on(&board), board.install(&Workload::new("nested.c")));
    let config =
        "\u{feff}[targets.lab]\r\ntarget = \"root@board\"\r\nflags = \"-F 199 -e cpu-clock\"\r\n";
    fs::write(host.path("stackwire.toml"), config).unwrap();
    fs::create_dir(host.path("below")).unwrap();
    let from_below = |line: &str| {
        let mut command = host.command(&Vec::from_iter(line.split(' ')));
        command.current_dir(host.path("below"));
        Background::start(command).wait()
    };
    from_below(&format!("record -o lab lab {nested}"))
        .success()
        .says("`lab` is root@board")
        .says("199 Hz");
    from_below("record lab -F 99 true").success().says("99 Hz");
    from_below("record lab -c 1000000 true").success();
    from_below("stat lab true").success().prints("page-faults");
    fs::write(host.path("stackwire.toml"), "[targets.lab]\ntarget = 'local'").unwrap();
    from_below("record lab true").exits(2).says("stackwire.toml:2");

    host.typed("board-files armv7l image").success();
    board
        .push_to(&host.path("image/usr/libexec/stackwire/agent"), "/usr/libexec/stackwire/agent")
        .unwrap();
    let _installed = board.change("rm -r /tmp/stackwire-0", "rm -r /usr/libexec/stackwire");
    host.typed("record root@board true").success();
    board.run("cmp /tmp/stackwire-0/agent-* /usr/libexec/stackwire/agent; rm -r /tmp/stackwire-0; echo >>/usr/libexec/stackwire/agent");
    host.typed("record root@board true").success().says("another release's");
}
