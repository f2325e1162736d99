//! The roots that `relay.c` has planned, against those that `spans` finds.

use serde_json::Value;

use super::{Host, functions_of, item, items};

/// How many chains had each outcome.
#[derive(Debug, Default)]
pub struct Verdicts {
    pub right: usize,
    pub right_with_doubt: usize,
    pub wrong_with_doubt: usize,
    pub wrong: usize,
}

/// `plans` is what the workload printed.
pub fn judge_roots(host: &Host, plans: &str) -> Verdicts {
    let (spans, mut verdicts) = (host.json(&["spans", "--json", "-n0"]), Verdicts::default());
    for plan in plans.lines() {
        let words = Vec::from_iter(plan.split(' '));
        let path = &item(&spans["slowest"], "name", words[0])["roots"][0];
        let chain = items(&path["chain"]);
        let root = chain.last().unwrap();
        let ending = if ["back_off", "settle"].contains(&words[1]) { "sleep" } else { "work" };
        // The plan names the function and each wait. The chain has each waiter and the root.
        let is_right = functions_of(root).contains(&words[1])
            && path["ending"] == ending
            && chain.len() == words.len() - 1;
        if !is_right {
            let states =
                Vec::from_iter(chain.iter().map(|link| &link["state"]).map(Value::to_string));
            println!("{plan}: {states:?} to {:?}, {}", functions_of(root), path["doubt"]);
        }
        *match (is_right, path["doubt"].is_string() || path["ending"] == "gap") {
            (true, false) => &mut verdicts.right,
            (true, true) => &mut verdicts.right_with_doubt,
            (false, true) => &mut verdicts.wrong_with_doubt,
            (false, false) => &mut verdicts.wrong,
        } += 1;
    }
    verdicts
}
