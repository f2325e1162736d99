//! Names for code that a runtime generates, each right for its sample's time.

mod advice;
mod formats;

use rustc_hash::FxHashMap;
use stackwire_profile::{Module, Profile, Symbol, WarningCode, text};

pub(crate) use advice::advice;
pub use formats::Pieces;
use formats::{MAX_FILE, Piece};

use crate::symbols::{Finder, Remote};

/// The name of a frame, and of its module, where no file names the code.
pub(crate) const UNNAMED: &str = "[generated code]";
/// The module of frames whose names are still on the board.
pub(crate) const NOT_FETCHED: &str = "[generated code, names not fetched]";
/// The agent looks at a perf map at least this often.
const LOOK_INTERVAL: u64 = 600_000_000;

pub fn has_unfetched_names(profile: &Profile) -> bool {
    let stacks = &profile.stacks;
    let Some(unfetched) = stacks.modules().iter().position(|module| module.path == NOT_FETCHED)
    else {
        return false;
    };
    let reaches = stacks.each_reaches(|location| location.module.0 as usize == unfetched);
    profile.samples.iter().any(|sample| reaches[sample.user_stack.0 as usize])
}

/// A perf map or a jitdump.
struct File {
    id: u32,
    path: String,
    /// Each size that the agent saw, with the time. Both rise.
    growth: Vec<(u64, u64)>,
    /// How much of it has been asked for.
    asked: u64,
    /// None while it is not at hand.
    pieces: Option<Pieces>,
}

#[derive(Default)]
pub(crate) struct Generated {
    files: FxHashMap<u32, Vec<File>>,
    /// The processes that have run generated code, each with what to do if no file names it.
    pub advice: FxHashMap<u32, Option<String>>,
    /// Set when a name was wanted from a file that is not at hand.
    pub has_missed: bool,
}

/// What is known of an address.
pub(crate) enum Lookup<'a> {
    Named { path: &'a str, piece: &'a Piece, generation: usize },
    NotFetched,
    Unnamed,
}

impl Generated {
    pub fn grow(&mut self, time: u64, pid: u32, id: u32, size: u64, path: &[u8]) {
        let files = self.files.entry(pid).or_default();
        let index = files.iter().position(|file| file.id == id).unwrap_or(files.len());
        if index == files.len() {
            files.push(File {
                id,
                path: text::lossless(path),
                growth: Vec::new(),
                asked: 0,
                pieces: None,
            });
        }
        let growth = &mut files[index].growth;
        if growth.last().is_none_or(|&(last, _)| last < size) {
            growth.push((size, time));
        }
    }

    pub fn has_names_for(&self, pid: u32) -> bool {
        self.files.contains_key(&pid)
    }

    /// A runtime may write its names as late as its exit, so this waits for the end.
    pub fn conclude(&mut self, mut remote: Option<&mut (dyn Remote + '_)>, finder: &mut Finder) {
        for (pid, advice) in std::mem::take(&mut self.advice) {
            match self.has_names_for(pid) {
                true => self.fetch(pid, remote.as_deref_mut(), finder),
                false => {
                    advice.into_iter().for_each(|it| finder.warn(WarningCode::UnnamedCode, it))
                }
            }
        }
    }

    /// Gets what the process's files have gained, if the board may be asked.
    pub fn fetch(
        &mut self,
        pid: u32,
        mut remote: Option<&mut (dyn Remote + '_)>,
        finder: &mut Finder,
    ) {
        for file in self.files.get_mut(&pid).into_iter().flatten() {
            let size = file.growth.last().map_or(0, |&(size, _)| size);
            let Some(remote) = remote.as_deref_mut().filter(|_| file.asked < size) else {
                continue;
            };
            let (from, path) = (std::mem::replace(&mut file.asked, size), &file.path);
            if size > MAX_FILE {
                file.asked = u64::MAX;
                let message = format!(
                    "{path} is over {} MiB, so the code that it names stays unnamed.",
                    MAX_FILE >> 20
                );
                finder.warn(WarningCode::DamagedBinary, message);
                continue;
            }
            match remote.fetch_part(path, file.id, from..size) {
                Ok(Some(bytes)) => {
                    if let Err(fault) = file.pieces.get_or_insert_default().extend(&bytes) {
                        let message = format!(
                            "{path} is damaged: {fault}. Some generated code stays unnamed."
                        );
                        finder.warn(WarningCode::DamagedBinary, message);
                    }
                }
                Ok(None) => file.asked = from,
                Err(error) => {
                    file.asked = u64::MAX;
                    let message = format!(
                        "cannot get {path} from the board, so generated code stays unnamed: {error:#}"
                    );
                    finder.warn(WarningCode::FetchFailed, message);
                }
            }
        }
    }

    pub fn look_up(&mut self, pid: u32, time: u64, address: u64) -> Lookup<'_> {
        let files = self.files.get(&pid).map_or(&[][..], |files| files);
        // A jitdump has true times, so it is the better of the two.
        let mut ranked: Vec<_> = files.iter().collect();
        ranked.sort_by_key(|file| !file.path.ends_with(".dump"));
        if let Some(named) = ranked.into_iter().find_map(|file| file.look_up(time, address)) {
            return named;
        }
        let is_missing = files.iter().any(|file| file.pieces.is_none());
        self.has_missed |= is_missing;
        if is_missing { Lookup::NotFetched } else { Lookup::Unnamed }
    }
}

impl File {
    /// The earliest and the latest time at which a piece can have been written.
    fn written(&self, piece: &Piece) -> (u64, u64) {
        let index = self.growth.partition_point(|&(size, _)| size <= piece.offset);
        let seen = self.growth.get(index).map_or(u64::MAX, |&(_, time)| time);
        let before = self.growth[..index].last().map_or(0, |&(_, time)| time);
        let span = (before.max(seen.saturating_sub(LOOK_INTERVAL)), seen);
        // A jitdump's clock need not be that of the samples.
        piece
            .time
            .filter(|&time| time <= seen && seen - time < 100 * LOOK_INTERVAL)
            .map_or(span, |time| (time, time))
    }

    /// Code can be replaced by other code. A sample too near that moment gets neither name.
    fn look_up(&self, time: u64, address: u64) -> Option<Lookup<'_>> {
        let mut chosen: Option<(&Piece, usize)> = None;
        let mut is_in_doubt = false;
        for (generation, piece) in self.pieces.as_ref()?.holding(address).enumerate() {
            match (chosen, self.written(piece)) {
                // Runtimes buffer their output, so the first name may be later than its samples.
                (None, _) => chosen = Some((piece, generation)),
                (_, (_, latest)) if latest <= time => {
                    (chosen, is_in_doubt) = (Some((piece, generation)), false)
                }
                (Some((old, _)), (earliest, _)) => {
                    is_in_doubt |= earliest <= time && old.symbol() != piece.symbol()
                }
            }
        }
        let (piece, generation) = chosen?;
        Some(if is_in_doubt {
            Lookup::Unnamed
        } else {
            Lookup::Named { path: &self.path, piece, generation }
        })
    }
}

impl Lookup<'_> {
    pub fn module(&self) -> Module {
        let (path, generation) = match *self {
            Self::Named { path, generation, .. } => (path, generation),
            Self::NotFetched => (NOT_FETCHED, 0),
            Self::Unnamed => (UNNAMED, 0),
        };
        // Code that replaces other code is another build of the module, so that each keeps its name.
        Module {
            path: path.into(),
            build_id: (generation > 0).then(|| format!("{generation:08x}")),
            kernel: false,
        }
    }

    pub fn symbol(&self) -> Symbol {
        match self {
            Self::Named { piece, .. } => piece.symbol(),
            _ => Symbol { function: Some(UNNAMED.into()), ..Symbol::default() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn reused_memory_has_the_name_of_its_time_and_none_while_that_is_in_doubt() {
        let lines = ["1000 100 first\n", "1080 100 second\n"];
        let mut pieces = Pieces::default();
        pieces.extend(lines.concat().as_bytes()).unwrap();
        let growth =
            vec![(lines[0].len() as u64, SECOND), (lines.concat().len() as u64, 5 * SECOND)];
        let file =
            File { id: 0, path: "/tmp/perf-1.map".into(), growth, asked: 0, pieces: Some(pieces) };
        let name = |time, address| file.look_up(time, address)?.symbol().function;
        let names =
            [0, 4 * SECOND, 5 * SECOND - 1000, 5 * SECOND].map(|time| name(time, 0x1090).unwrap());
        assert_eq!(names, ["first", "first", UNNAMED, "second"]);
        assert_eq!(name(9 * SECOND, 0x1180), None);
    }
}
