//! From a function to its lines and instructions, and a C++ program's own code first.

use crate::harness::*;
use serde_json::Value;

const HOT_LINE: u64 = 16;
const CALL_LINE: u64 = 18;

fn sum(entries: &Value, cost: &str) -> u64 {
    entries.as_array().unwrap().iter().map(|it| it[cost]["weight"].as_u64().unwrap()).sum()
}

/// What `annotate` says of the hottest function, whose costs must add up to those in `report`.
fn annotate_hottest(host: &Host, flags: &[&str]) -> Value {
    let report = host.json(&[&["report", "--json"], flags].concat());
    let hottest = &report["events"][0]["functions"][0];
    let name = hottest["function"].as_str().unwrap();
    let answer = host.json(&[&["annotate", name, "--asm", "--json"], flags].concat());
    for list in ["lines", "instructions"] {
        assert_eq!(sum(&answer[list], "self"), hottest["self"]["weight"], "{answer}");
        // An interrupt can bring the kernel back into a function that it was in.
        assert!(
            sum(&answer[list], "total") == hottest["total"]["weight"] || hottest["kernel"] == true
        );
    }
    answer
}

fn assert_finds_the_hot_line(board: &Lease, flags: &str, multiplies: &str) -> Host {
    let program = board.install(&Workload::new("hotline.c").flags(flags));
    let host = Host::on(board);
    host.run(&["record", "root@board", "--", &program, "100"]).success();
    let sources = xtask::workspace().join("tests/workloads");
    let sources = ["--source-dir", sources.to_str().unwrap()];

    let answer = annotate_hottest(&host, &[]);
    assert_eq!(answer["function"], "render");
    assert_eq!([&answer["lines"][0]["line"], &answer["instructions"][0]["line"]], [HOT_LINE; 2]);
    let instructions = answer["instructions"].as_array().unwrap();
    let is_call = |it: &&Value| it["text"].as_str().unwrap().ends_with(" <checksum>");
    let call = instructions.iter().find(is_call).unwrap();
    assert!(call["line"] == CALL_LINE && call["total"]["percent"].as_f64() > Some(5.0), "{call}");

    let text = host.run(&[&["annotate", "render", "--asm"], &sources[..]].concat()).success();
    assert!(text.stdout.lines().nth(4).unwrap().ends_with("/* hot */"), "{}", text.stdout);
    text.prints(multiplies);
    host
}

#[test]
fn hot_line_comes_first_in_arm_and_thumb_and_stripped_code_has_the_same_instructions() {
    let board = guest(Spec::a9());
    assert_finds_the_hot_line(&board, "-marm", "add     r3, r3, r3, lsl #5");
    let host = assert_finds_the_hot_line(&board, "-mthumb", "add.w   r3, r3, r3, lsl #5");
    host.run(&["annotate", "rendr"]).exits(1).says("The nearest are:\n         render");
    host.run(&["annotate", "render"]).success().says("hotline.c was not found");
    let listing = |answer: Value| {
        let entries = answer["instructions"].as_array().unwrap().iter();
        let mnemonic =
            |it: &Value| it["text"].as_str().unwrap().split(' ').next().map(String::from);
        entries
            .map(|it| (it["address"].to_string(), mnemonic(it)))
            .collect::<std::collections::BTreeSet<_>>()
    };
    let named = listing(annotate_hottest(&host, &[]));

    // Pushed, so that it is never fetched.
    let stripped = Workload::new("hotline.c").flags("-mthumb -s").build(Arch::Arm).unwrap();
    let push = ["--push", stripped.to_str().unwrap()];
    host.run(&[&["record", "root@board"], &push[..], &["--", "./hotline", "100"]].concat())
        .success();
    assert_eq!(listing(annotate_hottest(&host, &[])), named);
}

#[test]
fn hot_line_comes_first_on_aarch64() {
    assert_finds_the_hot_line(&guest(Spec::aarch64()), "", ", lsl #5");
}

#[test]
fn kernel_code_is_listed_once_vmlinux_is_given() {
    let (vmlinux, board) = (Build::Patched.vmlinux().unwrap(), guest(Spec::a9()));
    let host = Host::on(&board);
    let copy = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=200"];
    host.run(&[&["record", "root@board", "--"], &copy[..]].concat()).success();
    let answer = annotate_hottest(&host, &["-k", vmlinux.to_str().unwrap()]);
    let text = answer["instructions"][0]["text"].as_str().unwrap();
    assert!(answer["module"] == "[kernel]" && !text.starts_with('.'), "{answer}");
    let name = answer["function"].as_str().unwrap();
    host.run(&["annotate", name, "--asm"]).exits(1).says("vmlinux is not on this machine");
}

#[test]
fn report_and_sched_of_a_cpp_service_fit_100_columns_and_name_its_own_function_first() {
    // On the host's time, a stall before `main` can be the worst wait.
    let board = guest(Spec::zynq().icount());
    let service = board.install(&Workload::new("service.cpp"));
    let host = Host::on(&board);
    let record = ["record", "root@board", "--sched", "-e", "irq:softirq_e*", "--"];
    host.run(&[&record[..], &[&service, "500"]].concat()).success();
    for command in [&["report"][..], &["report", "--tree"], &["report", "--over-time"], &["sched"]]
    {
        let text = host.run(command).success().stdout;
        assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
        let is_own = |line: &str| line.contains("shop::") || line.contains("main (service.cpp");
        assert!(command.len() > 1 || text.lines().take(24).any(is_own), "{text}");
    }
    let tree = host.run(&["report", "--tree", "--full-names"]).success().stdout;
    assert!(tree.lines().any(|line| line.len() > 200), "{tree}");

    let threads = |flags: &[&str]| {
        let report = host.json(&[&["report", "--json"], flags].concat());
        assert_eq!(report["events"][0]["event"], "cpu-clock");
        let threads = report["events"][0]["threads"].as_array().unwrap().iter();
        // Before its `exec` and as it exits, the job has other names.
        let pid = &item(&report["events"][0]["threads"], "comm", "service")["pid"];
        Vec::from_iter(threads.filter(|thread| thread["pid"] != *pid).cloned())
    };
    assert_eq!(threads(&[]), [Value::Null; 0]);
    assert!(!threads(&["--all"]).is_empty());
    host.run(&["annotate", "update_index"]).success().prints("service.cpp:");
}
