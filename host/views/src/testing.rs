//! What the tests of all views share.

use stackwire_profile::Profile;

use crate::query::filter::Filter;
use crate::query::selection::Selection;

pub fn everything(profile: &Profile) -> Selection<'_> {
    Selection::new(profile, &Filter::default()).unwrap()
}

pub fn written<E: std::fmt::Debug>(write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}
