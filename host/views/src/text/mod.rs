//! What the commands print: text for people, and its twin in JSON.

pub mod annotate;
pub mod backtrace;
pub mod info;
pub mod leaks;
pub mod report;
pub mod script;
pub mod script_fields;
pub mod stat;
pub mod summary;
pub mod top;
#[cfg(unix)]
pub mod trace;
pub mod tracks;
