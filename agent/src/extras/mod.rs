//! What only the larger agent does, apart from the [feeds](crate::capture) of a capture.

pub mod fifo;
pub mod groups;
mod keeper;
pub mod launch;
pub mod store;
pub mod uprobes;

use std::sync::OnceLock;

use stackwire_protocol::extras::{Extra, Extras};
use stackwire_protocol::message::Answer;

use crate::failure::Result;
use crate::job::Run;
use crate::scratch::Scratch;

static WANTED: OnceLock<Extras> = OnceLock::new();

pub fn wanted() -> &'static Extras {
    WANTED.get_or_init(Extras::default)
}

pub fn answer(request: Extra, run: &Run, scratch: &Scratch) -> Result<Answer> {
    let path = |path: Vec<u8>| Answer::Bytes(path.into());
    match request {
        Extra::Extend(extras) => {
            let spool = &WANTED.get_or_init(|| *extras).spool;
            spool.as_ref().map_or(Ok(()), store::open).map(|()| Answer::Done)
        }
        Extra::Locate { program, cwd } => {
            let folder = cwd.map_or_else(|| scratch.folder(), |cwd| cwd.into_vec());
            launch::locate(&program, &folder).map(path)
        }
        Extra::Lend { library, ring_bytes } => {
            launch::lend(&library, ring_bytes, scratch).map(path)
        }
        Extra::MakeFifo { path } => fifo::make(&path, scratch).map(|()| Answer::Done),
        Extra::Tick => Ok(Answer::Number(crate::clock::tick())),
        Extra::ReadCounts => Ok(Answer::Counts(run.counts())),
        Extra::Detach => store::detach().map(|()| Answer::Done),
        Extra::Owner { spool, end } => Ok(Answer::Number(store::owner(&spool, end).into())),
        Extra::Inspect(path) => store::place::inspect(&path).map(Answer::Place),
    }
}
