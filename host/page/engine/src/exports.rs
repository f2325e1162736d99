//! What JavaScript calls. It writes into a buffer, names the call, and reads the buffer back.

#![allow(unsafe_code, reason = "an export needs a fixed name; no code here is unsafe")]
#![cfg_attr(not(target_family = "wasm"), allow(dead_code, reason = "elsewhere it is only linted"))]

use std::cell::RefCell;

use anyhow::{Context, Result};

use crate::Engine;
use crate::contents::Contents;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static ENGINE: RefCell<Option<Engine<'static>>> = const { RefCell::new(None) };
}

/// Gives the buffer that length, and returns where it lies.
#[cfg_attr(target_family = "wasm", unsafe(no_mangle))]
extern "C" fn buffer(length: usize) -> *mut u8 {
    BUFFER.with_borrow_mut(|buffer| {
        buffer.resize(length, 0);
        buffer.as_mut_ptr()
    })
}

/// The buffer has the tables, and from `rows` on the samples.
#[cfg_attr(target_family = "wasm", unsafe(no_mangle))]
extern "C" fn load(rows: usize) -> isize {
    reply(|bytes| {
        let contents = Contents::unpack(&bytes[..rows], &bytes[rows..])?;
        ENGINE.set(Some(Engine::new(Box::leak(contents.into()))?));
        Ok("null".into())
    })
}

#[cfg_attr(target_family = "wasm", unsafe(no_mangle))]
extern "C" fn ask() -> isize {
    reply(|question| {
        ENGINE.with_borrow_mut(|engine| {
            engine.as_mut().context("nothing is loaded")?.answer(str::from_utf8(question)?)
        })
    })
}

/// Returns the length of the answer, or that of an error's text as a negative number.
fn reply(work: impl FnOnce(&[u8]) -> Result<String>) -> isize {
    let (sign, text) =
        work(&BUFFER.take()).map_or_else(|error| (-1, error.to_string()), |it| (1, it));
    let length = text.len() as isize;
    BUFFER.set(text.into());
    sign * length
}
