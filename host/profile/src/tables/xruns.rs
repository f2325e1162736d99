//! Underruns and overruns of sound devices.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Xrun {
    /// When the program noticed it.
    pub offset_ns: u64,
    /// The thread that serves the device, as an index into the profile's threads.
    pub thread: u32,
    /// When that thread last served the device in time. What made it late lies after this.
    pub since_ns: u64,
    /// None if the thread's calls do not show the direction.
    pub is_capture: Option<bool>,
}

impl crate::Profile {
    /// In time order. Only a recording with `--trigger-xrun` has any.
    pub fn xruns(&self) -> Vec<Xrun> {
        self.xruns.clone()
    }
}
