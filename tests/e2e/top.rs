//! The live view, into a pipe and on a terminal.

use crate::harness::*;

#[test]
fn hottest_function_shows_while_the_job_runs_and_ctrl_c_ends_it() {
    let board = guest(Spec::a9());
    let chain = board.install(&Workload::new("chain.c"));
    let host = Host::on(&board);
    let mut top = host.spawn(&["top", "root@board", "-e", "cpu-clock", "--", &chain, "600"]);
    top.wait_for(" burn\n");
    top.press_ctrl_c();
    let ended = top.wait().success();
    assert!(!ended.stdout.contains('\x1b'), "{ended}");
    assert!(!host.path("stackwire.rec").exists());
    assert!(!board.run("ps").contains(&chain));
}

#[test]
fn terminal_gets_one_table_that_fits_it_and_no_colour_if_asked() {
    let board = guest(Spec::a15().icount());
    let chain = board.install(&Workload::new("chain.c"));
    let host = Host::on(&board).env("NO_COLOR", "1").env("TERM", "xterm");
    let top =
        format!("{} top root@board -e cpu-clock -- {chain} 1", env!("CARGO_BIN_EXE_stackwire"));
    let script =
        ["--quiet", "--return", "--command", &format!("stty rows 10 cols 70; {top}"), "/dev/null"];
    let output = host.program("script").args(script).read().unwrap();
    let last = output
        .rsplit("\x1b[H")
        .next()
        .unwrap()
        .split("\x1b[J")
        .next()
        .unwrap()
        .replace("\x1b[K", "");
    assert!(last.contains(" burn") && !last.contains('\x1b'), "{output:?}");
    assert!(
        last.lines().count() < 10 && last.lines().all(|line| line.chars().count() < 70),
        "{last}"
    );
}
