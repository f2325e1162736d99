//! Variables by which tests make a new kernel or binary stand in for an old one.

use stackwire_profile::{Warning, WarningCode};

/// Names abilities of the kernel to do without.
const PRETEND_MISSING: &str = "STACKWIRE_PRETEND_MISSING";
/// Makes the unwinder do without unwind tables.
const HIDE_TABLES: &str = "STACKWIRE_HIDE_TABLES";

fn value(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn pretends_to_lack(ability: &str) -> bool {
    value(PRETEND_MISSING).is_some_and(|list| list.split(',').any(|name| name == ability))
}

pub fn hides_tables() -> bool {
    value(HIDE_TABLES).is_some()
}

/// They change results, so they never act in silence.
pub fn warnings() -> impl Iterator<Item = Warning> {
    [PRETEND_MISSING, HIDE_TABLES].into_iter().filter(|name| value(name).is_some()).map(|name| {
        let message = format!("{name} is set. It is for tests, and makes results worse: unset it.");
        Warning::new(WarningCode::TestSetting, message)
    })
}
