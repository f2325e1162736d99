//! Numbering the threads that rows refer to.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use stackwire_profile::Thread;

use super::Tasks;

#[derive(Default)]
pub struct Threads(FxHashMap<(u32, u32, Option<Rc<str>>), u32>);

impl Threads {
    /// Its place in `listed`, under the name that it has now. It is added if it is new.
    pub fn index(
        &mut self,
        tasks: &Tasks,
        (pid, tid): (u32, u32),
        listed: &mut Vec<Thread>,
    ) -> u32 {
        *self.0.entry((pid, tid, tasks.name(tid).cloned())).or_insert_with_key(|(_, _, name)| {
            let unnamed = if tid == 0 { "swapper" } else { "[unknown]" };
            listed.push(Thread { pid, tid, comm: name.as_deref().unwrap_or(unnamed).into() });
            listed.len() as u32 - 1
        })
    }
}
