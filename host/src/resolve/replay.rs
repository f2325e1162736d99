//! Opening a recording.

use std::path::Path;

use anyhow::Result;

use super::{Resolver, Sources, Store};
use crate::profile::{Health, Origin, Profile, Warning};
use crate::recording::{Block, KernelInfo, Reader, Writer};
use crate::symbols::{Finder, Kallsyms, KernelNames, Remote};

/// Everything in a recording but its chunks.
#[derive(Default)]
struct Contents {
    origin: Origin,
    store: Store,
    kernel: KernelInfo,
    kallsyms: Kallsyms,
    health: Health,
}

impl Contents {
    fn read(reader: &mut Reader) -> Result<Self> {
        let mut contents = Self::default();
        let mut stacks_are_sound = true;
        reader.read(false, |block| {
            match block {
                Block::Origin(origin) => contents.origin = origin,
                Block::Stacks(batch) => {
                    batch
                        .kernel_symbols
                        .iter()
                        .for_each(|symbol| contents.kallsyms.add(symbol.clone()));
                    // Each batch builds on the last. The samples of those that we skip are walked again.
                    stacks_are_sound = stacks_are_sound && contents.store.load(batch).is_some();
                }
                Block::Kernel(kernel) => contents.kernel = kernel,
                Block::FileHash(file, hash) => drop(contents.store.file_hashes.insert(file, hash)),
                Block::Warning(warning) => contents.health.add_warning(warning),
                Block::Ending(ending) => {
                    (contents.health.finished, contents.health.wire_bytes) =
                        (true, ending.wire_bytes)
                }
                Block::Chunk(..) => {}
            }
            Ok(())
        })?;
        Ok(contents)
    }
}

/// With places of the user's own in `finder`, the stacks are resolved afresh.
pub fn open(path: &Path, finder: Finder) -> Result<Profile> {
    let mut reader = Reader::open(path)?;
    let mut contents = Contents::read(&mut reader)?;
    contents.store.afresh = finder.has_own_places();
    replay(path, reader, contents, finder, None, &mut |_| {})
}

/// Resolves the stacks afresh with the board's help, and adds the results to the recording.
pub fn improve(
    path: &Path,
    finder: Finder,
    remote: Box<dyn Remote + '_>,
    more_symbols: &mut dyn FnMut(&KernelInfo) -> Result<Kallsyms>,
) -> Result<Profile> {
    let (mut reader, mut writer) = (Reader::open(path)?, Writer::append(path)?);
    let mut contents = Contents::read(&mut reader)?;
    more_symbols(&contents.kernel)?.into_symbols().for_each(|symbol| contents.kallsyms.add(symbol));
    contents.store = contents.store.saving();
    contents.store.afresh = true;
    let (sound_end, mut blocks_written, mut written) = (reader.sound_end, 0, Ok(()));
    let profile = replay(path, reader, contents, finder, Some(remote), &mut |block| {
        // A warning of this attempt would outlive its cause.
        if written.is_ok() && !matches!(block, Block::Warning(_)) {
            let cut = if blocks_written == 0 { writer.cut_at(sound_end) } else { Ok(()) };
            (written, blocks_written) =
                (cut.and_then(|()| writer.write(block)), blocks_written + 1);
        }
    })?;
    written.map(|()| profile)
}

fn replay(
    path: &Path,
    mut reader: Reader,
    contents: Contents,
    finder: Finder,
    remote: Option<Box<dyn Remote + '_>>,
    save: &mut dyn FnMut(&Block),
) -> Result<Profile> {
    let Contents { origin, store, kernel, kallsyms, mut health } = contents;
    let sources = Sources { finder, remote, kernel: KernelNames::new(kernel, kallsyms) };
    let mut resolver = Resolver::new(origin, sources, store);
    let mut chunk_bytes = 0;
    reader.read(true, |block| {
        if let Block::Chunk(number, chunk) = block {
            chunk_bytes += chunk.bytes.len() as u64;
            resolver.feed(number, &chunk);
        }
        Ok(())
    })?;
    resolver.flush();
    resolver.save(save);
    let mut profile = resolver.finish();
    if reader.damaged_bytes > 0 {
        let message = format!(
            "{} bytes of {} are damaged, and were skipped.",
            reader.damaged_bytes,
            path.display()
        );
        profile.health.add_warning(Warning::new("damaged-recording", message));
    }
    // The user has seen the stored warnings, and `info` repeats them. These are news.
    for warning in std::mem::take(&mut profile.health.warnings) {
        if !health.warnings.contains(&warning) {
            crate::terminal::warn(&warning.message);
        }
        health.add_warning(warning);
    }
    let is_damaged = health.warnings.iter().any(|warning| warning.code == "damaged-recording");
    health.finished &= !reader.is_cut && !is_damaged;
    if !health.finished {
        health.wire_bytes = health.wire_bytes.max(chunk_bytes);
    }
    profile.health = Health { gaps: profile.health.gaps, ..health };
    profile.format_version = reader.version;
    Ok(profile)
}
