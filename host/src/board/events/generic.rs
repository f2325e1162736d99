//! The events that perf names the same on every machine. An event's place in a table is its number.

use stackwire_protocol::attr::kind;

use crate::board::spec::Spec;

const HARDWARE: [&str; 10] = [
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 9] = [
    "cpu-clock",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// For each operation, its accesses and its misses.
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];
const CACHE_ALIASES: [(&str, &str); 7] = [
    ("l1d", "L1-dcache"),
    ("l1-d", "L1-dcache"),
    ("l1i", "L1-icache"),
    ("l1-i", "L1-icache"),
    ("l2", "LLC"),
    ("d-tlb", "dTLB"),
    ("i-tlb", "iTLB"),
];
const ALIASES: [(&str, &str); 7] = [
    ("cpu-cycles", "cycles"),
    ("branch-instructions", "branches"),
    ("idle-cycles-frontend", "stalled-cycles-frontend"),
    ("idle-cycles-backend", "stalled-cycles-backend"),
    ("faults", "page-faults"),
    ("cs", "context-switches"),
    ("migrations", "cpu-migrations"),
];

fn numbered(names: &[&str], kind: u32) -> Vec<Spec> {
    names.iter().zip(0..).map(|(name, config)| Spec::new(name, kind, config)).collect()
}

pub fn hardware() -> Vec<Spec> {
    numbered(&HARDWARE, kind::HARDWARE)
}

pub fn software() -> Vec<Spec> {
    numbered(&SOFTWARE, kind::SOFTWARE)
}

pub fn cache() -> Vec<Spec> {
    let mut specs = Vec::new();
    for (cache, id) in CACHES.iter().zip(0u64..) {
        for (results, operation) in CACHE_OPERATIONS.iter().zip(0u64..) {
            for (name, result) in results.iter().zip(0u64..) {
                specs.push(Spec::new(
                    &format!("{cache}-{name}"),
                    kind::CACHE,
                    id | operation << 8 | result << 16,
                ));
            }
        }
    }
    specs
}

pub fn by_name(name: &str) -> Option<Spec> {
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
    let find = |name: &str| {
        let mut all = [hardware(), software(), cache()].into_iter().flatten();
        all.find(|spec| spec.name.eq_ignore_ascii_case(name))
    };
    find(name).or_else(|| find(&usual_cache_name(name)?))
}

/// perf takes other words for a cache and its operation, and means loads if none is named.
fn usual_cache_name(name: &str) -> Option<String> {
    let name = name.to_lowercase();
    let spellings = CACHES.iter().map(|cache| (*cache, *cache)).chain(CACHE_ALIASES);
    let (cache, rest) = spellings.into_iter().find_map(|(spelling, cache)| {
        Some((cache, name.strip_prefix(&spelling.to_lowercase())?.strip_prefix('-')?))
    })?;
    let (mut operation, mut result) = (0, 0);
    for word in rest.split('-') {
        match word {
            "load" | "loads" | "read" => operation = 0,
            "store" | "stores" | "write" => operation = 1,
            "prefetch" | "prefetches" => operation = 2,
            "refs" | "access" | "ops" => result = 0,
            "miss" | "misses" => result = 1,
            _ => return None,
        }
    }
    Some(format!("{cache}-{}", CACHE_OPERATIONS[operation][result]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::board::spec::software;

    #[test]
    fn names_have_perfs_numbers() {
        let numbers = |name| by_name(name).map(|spec| (spec.attr.kind, spec.attr.config));
        assert_eq!(numbers("branch-misses"), Some((kind::HARDWARE, 5)));
        assert_eq!(numbers("cs"), Some((kind::SOFTWARE, software::CONTEXT_SWITCHES)));
        assert_eq!(numbers("dtlb-store-misses"), Some((kind::CACHE, 0x1_01_03)));
        assert_eq!(numbers("l1d-misses"), numbers("L1-dcache-load-misses"));
    }
}
