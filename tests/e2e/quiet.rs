//! On a healthy board, the README's examples print no warning.

use crate::harness::*;

/// The commands in the README's table and above it, for a board on SSH.
fn examples() -> Vec<&'static str> {
    let readme = include_str!("../../README.md").split("## Limits").next().unwrap();
    let pieces = readme.lines().flat_map(|line| line.split('`'));
    let commands = pieces.filter_map(|it| it.split("  ").next()?.strip_prefix("stackwire "));
    // These need another target or a sound card, and have tests of their own.
    commands
        .filter(|it| {
            !["serial:", "qemu:", "diff", "--trigger-xrun"].iter().any(|word| it.contains(word))
        })
        .collect()
}

fn assert_quiet(spec: Spec, is_wanted: impl Fn(&str) -> bool) {
    let board = guest(spec);
    let app = board.install(&Workload::new("periodic.c"));
    let leaky = board.install(&Workload::new("leaky.c"));
    let host = Host::on(&board).env("BROWSER", "true");
    let mut warned = Vec::new();
    for example in examples().into_iter().filter(|it| is_wanted(it)) {
        let job = if example.contains("--heap") {
            format!("{leaky} 60")
        } else {
            format!("{app} calm 250")
        };
        let function = format!("spin --source-dir {}", workloads().display());
        let mut line = example.replace("./app", &job).replace("FUNCTION", &function);
        let attached =
            [" -p jackd", " -p player", " -p app"].into_iter().find(|it| line.contains(it));
        let start = format!("{app} calm 1000000 >/dev/null 2>&1 </dev/null &");
        let _running = attached.map(|_| board.change(&start, "killall -9 periodic"));
        if let Some(flag) = attached {
            let length = if line.starts_with("stacks") { "" } else { " --duration 1200ms" };
            line = line.replace(flag, &format!(" -p periodic{length}"));
        } else if line.contains(" -a") {
            line += " --duration 1200ms";
        } else if line.starts_with("collect") {
            eventually("the capture has ended", || !board.run("ps -o args").contains("/agent-"));
        }
        let (words, quoted) = line.split_once(" '").unzip();
        let words =
            words.unwrap_or(&line).split(' ').chain(quoted.and_then(|it| it.strip_suffix('\'')));
        let outcome = host.run(&Vec::from_iter(words)).success();
        warned.extend(
            outcome.stderr.contains("warning").then(|| format!("{line}\n{}", outcome.stderr)),
        );
    }
    assert!(warned.is_empty(), "{}", warned.join("\n"));
}

#[test]
fn recording_and_reading_are_quiet_without_a_pmu() {
    assert_quiet(Spec::a15().icount(), |it| {
        it.ends_with("board -- ./app") || it.contains("sched") || it == "report"
    });
}

#[test]
#[ignore = "soak: it takes long"]
fn all_examples_are_quiet_without_a_pmu() {
    assert_quiet(Spec::a15().icount(), |_| true);
}

#[test]
#[ignore = "soak: it takes long"]
fn all_examples_are_quiet_with_a_pmu() {
    assert_quiet(Spec::aarch64().icount(), |_| true);
}
