//! From a function to its lines and instructions, and a C++ program's own code first.

use crate::harness::*;
use crate::streams::*;
use serde_json::Value;

const HOT_LINE: u64 = 16;
const CALL_LINE: u64 = 18;

fn assert_finds_the_hot_line(name: &str, spec: Spec, flags: &str, multiplies: &str) -> Host {
    let host = replayed(name, spec.icount(), |studio| {
        studio.keep_source("hotline.c");
        studio
            .record(&format!("-- {} 60", studio.install(Workload::new("hotline.c").flags(flags))));
    });
    let answer = annotate_hottest(&host, &[]);
    assert_eq!(answer["function"], "render");
    assert_eq!([&answer["lines"][0]["line"], &answer["instructions"][0]["line"]], [HOT_LINE; 2]);
    let instructions = answer["instructions"].as_array().unwrap();
    let is_call = |it: &&Value| it["text"].as_str().unwrap().ends_with(" <checksum>");
    let call = instructions.iter().find(is_call).unwrap();
    assert!(call["line"] == CALL_LINE && call["total"]["percent"].as_f64() > Some(5.0), "{call}");

    let line = "annotate render --asm --source-dir src";
    snapshot_readers(name, &host, &[line]);
    let text = host.typed(line).success();
    assert!(text.stdout.lines().nth(4).unwrap().ends_with("/* hot */"), "{}", text.stdout);
    text.prints(multiplies);
    host
}

#[test]
fn hot_line_comes_first_in_arm_and_thumb_and_stripped_code_has_the_same_instructions() {
    assert_finds_the_hot_line("hotline-arm", Spec::zynq(), "-marm", "add     r3, r3, r3, lsl #5");
    let host = assert_finds_the_hot_line(
        "hotline-thumb",
        Spec::zynq(),
        "-mthumb",
        "add.w   r3, r3, r3, lsl #5",
    );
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

    let host = replayed("hotline-stripped", Spec::zynq().icount(), |studio| {
        // Pushed, so that it is never fetched.
        let stripped = studio.build(Workload::new("hotline.c").flags("-mthumb -s"), Arch::Arm);
        std::fs::copy(stripped, studio.host.path("hotline")).unwrap();
        studio.record("--push hotline -- ./hotline 60");
    });
    assert_eq!(listing(annotate_hottest(&host, &[])), named);
}

#[test]
fn hot_line_comes_first_on_aarch64() {
    assert_finds_the_hot_line("hotline-aarch64", Spec::aarch64(), "", ", lsl #5");
}

#[test]
#[ignore = "soak: its program is too large to keep"]
fn report_and_sched_of_a_cpp_service_fit_100_columns_and_name_its_own_function_first() {
    let line = "--sched -e irq:softirq_e* -- 200";
    let host = stream("service", Spec::zynq(), Workload::new("service.cpp").flags("-g1"), line);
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
