//! Which processes a recording follows, which it ends, and what it says of those that die.

use crate::harness::*;

#[test]
fn a_command_that_goes_to_the_background_is_followed_and_what_is_ended_is_named() {
    let board = guest(Spec::a15().icount());
    let (daemon, host) = (board.install(&Workload::new("daemon.c")), Host::on(&board));
    for sampler in ["perf", "ptrace"] {
        let record = format!("record root@board --sampler {sampler}");
        let ended = host
            .typed(&format!("{record} -- {daemon} 1"))
            .success()
            .says("Following `daemon` (pid");
        assert!(host.info().duration_s > 0.9 && !ended.stderr.contains("Ended"), "{ended}");
        assert!(host.script().iter().filter(|it| it.has_chain(&["serve", "main"])).count() > 10);
        host.typed(&format!("{record} --duration 1s -- {daemon} 999"))
            .success()
            .says("Ended `daemon` (pid");
        assert!(host.info().duration_s > 0.9);
    }
    let forgetful = ["record", "root@board", "--", "sh", "-c", "sleep 9001 & sleep 0.5"];
    assert!(
        !host.run(&forgetful).success().says("Ended `sleep` (pid").stderr.contains("Following")
    );
    assert_eq!(board.run("pidof daemon sleep; true"), "");
}

#[test]
fn the_death_of_a_process_that_we_attached_to_is_an_error_and_its_own_exit_is_none() {
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    for (command, signal, said) in [
        ("record root@board --no-fetch", "SEGV", Some("killed by signal 11")),
        ("record root@board --no-fetch", "USR1", None),
        ("record root@board --no-fetch --sampler ptrace", "KILL", Some("killed by signal 9")),
        ("record root@board --no-fetch --sched", "TERM", Some("killed by signal 15")),
    ] {
        // Its parent collects its status at once.
        let pid = board.run(
            "{ sh -c 'trap \"exit 3\" USR1; echo $$ >/tmp/pid; while :; do :; done'; :; } >/dev/null 2>&1 &
             until [ -s /tmp/pid ]; do :; done; cat /tmp/pid; rm /tmp/pid",
        );
        let line = format!("{command} -p {}", pid.trim());
        let mut recording = host.spawn(&Vec::from_iter(line.split(' ')));
        recording.wait_for("Ctrl-C ends it");
        board.run(&format!("kill -{signal} {pid}"));
        match said {
            Some(said) => {
                recording.wait().exits(4).says(&format!("process {} was {said}", pid.trim()))
            }
            None => recording.wait().success().says("have exited"),
        };
    }
}
