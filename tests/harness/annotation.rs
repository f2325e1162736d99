//! What `annotate` says, held against `report`.

use super::Host;
use serde_json::Value;

fn sum(entries: &Value, cost: &str) -> u64 {
    entries.as_array().unwrap().iter().map(|it| it[cost]["weight"].as_u64().unwrap()).sum()
}

/// What `annotate` says of the hottest function, whose costs must add up to those in `report`.
pub fn annotate_hottest(host: &Host, flags: &[&str]) -> Value {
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
