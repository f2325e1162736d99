//! The machine code of functions. A recording does not hold it, so views ask for it.

use std::time::SystemTime;

use crate::{Module, Symbol};

#[derive(Default)]
pub struct Listing {
    /// In order of address.
    pub instructions: Vec<Instruction>,
    /// When the binary was written, if it is a file of the user's.
    pub built: Option<SystemTime>,
}

/// An instruction, or a piece of data among them.
pub struct Instruction {
    /// Of the same kind as a [`Location`](crate::Location)'s.
    pub address: u64,
    pub size: u64,
    pub text: String,
    /// The innermost inlined function first.
    pub symbols: Vec<Symbol>,
}

pub trait Disassembler {
    /// The whole of each function that holds one of `addresses`, or why not and what to do.
    fn list(&mut self, module: &Module, addresses: &[u64]) -> Result<Listing, String>;

    /// The name of the variable at an address, if the binary tells it.
    fn variable(&mut self, _module: &Module, _address: u64) -> Option<String> {
        None
    }
}
