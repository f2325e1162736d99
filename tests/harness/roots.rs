//! The roots that `relay.c` has planned, against those that `spans` finds.

use serde_json::Value;

use super::{Host, functions_of, item, items};

/// How many chains had each outcome.
#[derive(Debug, Default)]
pub struct Verdicts {
    pub right: usize,
    pub right_with_doubt: usize,
    /// A path that stops at a gap says so, and counts here.
    pub wrong_with_doubt: usize,
    pub wrong: usize,
    /// Those whose path has every planned link. A waiter that gets no CPU until the root is done
    /// never blocks, and so makes the real chain shorter than its plan.
    pub whole: usize,
    /// Those that the agent delayed for longer than their root did. The next path is judged then.
    pub behind_the_agent: usize,
}

/// `plans` is what the workload printed.
pub fn judge_roots(host: &Host, plans: &str) -> Verdicts {
    let (spans, mut verdicts) = (host.json(&["spans", "--json", "-n0"]), Verdicts::default());
    for plan in plans.lines() {
        let words = Vec::from_iter(plan.split(' '));
        let paths = items(&item(&spans["slowest"], "name", words[0])["roots"]);
        let is_ours =
            |path: &Value| items(&path["chain"]).last().unwrap()["comm"] == "stackwire-agent";
        let path = paths.iter().find(|path| !is_ours(path)).unwrap();
        verdicts.behind_the_agent += usize::from(is_ours(&paths[0]));
        let chain = items(&path["chain"]);
        let root = chain.last().unwrap();
        let ending = if ["back_off", "settle"].contains(&words[1]) { "sleep" } else { "work" };
        let is_right = functions_of(root).contains(&words[1]) && path["ending"] == ending;
        // The plan has a name, a function and each wait. The chain has each waiter and the root.
        verdicts.whole += usize::from(chain.len() == words.len() - 1);
        if !is_right {
            let (ending, doubt) = (&path["ending"], &path["doubt"]);
            println!("{plan}: {ending} of {} in {:?}, {doubt}", root["comm"], functions_of(root));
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
