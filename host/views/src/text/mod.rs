//! What the commands print: text for people, and its twin in JSON.

pub mod info;
pub mod report;
pub mod script;
pub mod stat;
pub mod summary;
pub mod top;
pub mod trace;
