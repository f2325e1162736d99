//! The functions that were timed by patching their code. Recordings hold these as JSON.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use stackwire_stream::marker::{Layout, Origins};

use crate::signature::Signature;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Patched {
    pub layout: Layout,
    /// What one marker took on this board.
    pub cost_ns: u32,
    /// By their numbers: each one's path, and what its stubs stand for.
    pub files: Vec<(String, Origins)>,
    /// By their numbers. Those that are only jumped to are not here.
    pub functions: BTreeMap<u16, Function>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Function {
    pub name: String,
    /// The ELF addresses of the code that is timed.
    pub code: Vec<Range<u64>>,
    /// In how many places it is inlined, if that is known.
    pub inlined_copies: Option<u32>,
    /// Tail calls can lead back to it, in the frame of a call that is still open.
    pub may_reenter: bool,
    /// Only `trace` copies arguments.
    pub signature: Option<Signature>,
    /// If `--audit` watches it. Then only real-time threads tell of its calls, which make no spans.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concern: Option<crate::audit::Concern>,
}

impl Patched {
    /// Whether any function is there for its own sake, and not for an audit.
    pub fn times_calls(&self) -> bool {
        self.functions.values().any(|function| function.concern.is_none())
    }

    pub fn cost_in_words(&self) -> String {
        format!(
            "A probe takes {}. Each duration includes one, and at least two for each timed call inside it.",
            crate::units::duration(self.cost_ns.into())
        )
    }
}

/// What `trace` has as the payload of a function's call.
#[derive(Debug, PartialEq, Eq)]
pub struct Entered {
    /// The clue that ends the call has it too.
    pub number: u32,
    pub function: u16,
    /// The values of its signature's words. Some may have been lost.
    pub words: Vec<u64>,
}

impl Entered {
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_allocvec(&(self.number, self.function, &self.words)).unwrap_or_default()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (number, function, words) = postcard::from_bytes(bytes).ok()?;
        Some(Self { number, function, words })
    }
}
