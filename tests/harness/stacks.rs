//! What tests say about many stacks at once.

use super::Sample;
use std::collections::BTreeSet;

/// Asserts that every sample in `burn` has one of the callers that `chain.c` gives it.
#[track_caller]
pub fn assert_known_chains(samples: &[Sample]) {
    let descent = [&["burn"][..], &["descend"; 61], &["main"]].concat();
    let chains: [&[&str]; 4] = [
        &["burn", "plain_c", "plain_b", "plain_a", "main"],
        &descent,
        &["burn", "compare"],
        &["burn", "handler"],
    ];
    let burning: Vec<_> =
        samples.iter().filter(|sample| sample.functions().first() == Some(&"burn")).collect();
    for chain in chains {
        assert!(burning.iter().any(|sample| sample.has_chain(chain)), "no {chain:?}");
    }
    for sample in burning {
        let functions = sample.functions();
        assert!(
            sample.is_complete() && chains.iter().any(|chain| functions.starts_with(chain)),
            "{functions:?}"
        );
        assert_eq!(functions.last(), Some(&"_start"));
    }
}

pub fn user_samples(mut samples: Vec<Sample>) -> Vec<Sample> {
    samples.retain(|sample| sample.frames.iter().any(|frame| !frame.kernel));
    samples
}

#[track_caller]
pub fn assert_whole<'a>(samples: impl IntoIterator<Item = &'a Sample>, share: f64) {
    let (whole, broken): (Vec<_>, Vec<_>) = samples.into_iter().partition(|it| it.is_complete());
    let total = whole.len() + broken.len();
    let describe = |sample: &&Sample| {
        let last = sample.frames.last().unwrap();
        format!("{:?}: {} in {:?} at {}", sample.comm, sample.end, last.module, last.address)
    };
    let causes: BTreeSet<_> = broken.iter().map(describe).collect();
    assert!(total >= 50, "only {total} samples");
    assert!(
        whole.len() as f64 >= share * total as f64,
        "{} of {total} are broken: {causes:#?}",
        broken.len()
    );
}

#[track_caller]
pub fn within<'a>(samples: &'a [Sample], function: &str) -> Vec<&'a Sample> {
    let found: Vec<_> = samples.iter().filter(|it| it.functions().contains(&function)).collect();
    assert!(found.len() >= 50, "only {} samples in {function}", found.len());
    found
}

/// The samples in the chain's first function are whole, and go on as it does.
#[track_caller]
pub fn assert_chain(samples: &[Sample], chain: &[&str], share: f64) {
    let found = within(samples, chain[0]);
    assert_whole(found.iter().copied(), share);
    for sample in found.iter().filter(|sample| sample.is_complete()) {
        assert!(sample.has_chain(chain), "{:?}", sample.functions());
    }
}
