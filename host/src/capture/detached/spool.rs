//! A spool on a board: finding it, ending its capture, copying it and clearing it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use stackwire_profile::recording::{Block, Reader};
use stackwire_profile::{Metadata, units};
use stackwire_protocol::extras::Extra;
use stackwire_protocol::message::{Request, Source};
use stackwire_protocol::wire::MAX_TRANSFER;
use stackwire_stream::spool::{BOOT_ID, END, HEADER, PART, STORE};

use super::boot;
use crate::board::refusal::errno::EACCES;
use crate::board::{Device, script};
use crate::link::PLACES;
use crate::terminal::Progress;

const NAME: &str = "stackwire-spool";
/// On a slow link, a dropped request wastes no more than this.
const PIECE_SECONDS: usize = 3;

pub struct Spool {
    /// In RAM. After a reboot there is none.
    home: Option<String>,
    /// Where the parts are.
    pub store: String,
}

pub fn folder_in(store: &str) -> String {
    format!("{}/{NAME}", store.trim_end_matches('/'))
}

fn folder_of_user(device: &Device, place: &str) -> String {
    format!("{}-{}", folder_in(place), device.agent.system.uid)
}

pub fn folder_beside_the_agent(device: &Device) -> Result<String> {
    let request = Extra::Locate { program: b"/proc/self/exe".to_vec().into(), cwd: None };
    let agent = device.agent.path(request)?.context("cannot find the agent's own file")?;
    Ok(folder_of_user(device, agent.rsplitn(3, '/').nth(2).unwrap_or_default()))
}

impl Spool {
    pub fn find(device: &Device, store: Option<&str>) -> Result<Option<Self>> {
        let usual = PLACES.iter().map(|place| folder_of_user(device, place));
        let homes = Vec::from_iter(
            [folder_beside_the_agent(device)?, boot::SPOOL.into()].into_iter().chain(usual),
        );
        let has_header = |folder: &String| Request::Read {
            source: Source::Path(format!("{folder}/{HEADER}")),
            offset: 0,
            len: 1,
            packed: false,
        };
        let replies = device.agent.call_all(homes.iter().map(has_header))?;
        let home = homes.into_iter().zip(replies).find(|it| it.1.is_ok()).map(|it| it.0);
        let named = store.map(folder_in);
        let is_there = match &named {
            Some(folder) => match device.agent.list(folder)? {
                Err(failure) if failure.errno == EACCES => {
                    bail!("the spool in {folder} is another user's. Add --sudo.")
                }
                listed => listed.is_ok(),
            },
            None => false,
        };
        let Some(home) = home else {
            return Ok(named.filter(|_| is_there).map(|store| Self { home: None, store }));
        };
        let store = device.agent.text(&format!("{home}/{STORE}"))?.unwrap_or_else(|| home.clone());
        Ok(Some(match named.filter(|named| is_there && *named != store && home != boot::SPOOL) {
            Some(store) => Self { home: None, store },
            None => Self { home: Some(home), store },
        }))
    }

    /// Says whether its capture is running, after ending it if told to.
    pub fn is_running(&self, device: &Device, end: bool) -> Result<bool> {
        let Some(spool) = self.home.clone() else { return Ok(false) };
        Ok(device.agent.number(Request::Extra(Extra::Owner { spool, end }))?? != 0)
    }

    /// The small files are in both folders, in case one is gone.
    pub fn small_file(&self, device: &Device, name: &str) -> Result<Option<Vec<u8>>> {
        let paths = self.home.iter().chain([&self.store]).map(|folder| format!("{folder}/{name}"));
        let mut found =
            paths.map(|path| device.agent.read(&path)).collect::<Result<Vec<_>>>()?.into_iter();
        Ok(found.find_map(|it| it.ok().filter(|bytes| !bytes.is_empty())))
    }

    pub fn is_of_this_boot(&self, device: &Device) -> Result<bool> {
        let now = device.agent.read("/proc/sys/kernel/random/boot_id")?.ok();
        Ok(self.home.is_some() || now.is_some() && self.small_file(device, BOOT_ID)? == now)
    }

    pub fn header(&self, device: &Device) -> Result<Vec<Block>> {
        let damaged =
            || format!("the spool in {} has no sound header. --discard removes it.", self.store);
        let (bytes, mut file) = (
            self.small_file(device, HEADER)?.with_context(damaged)?,
            tempfile::NamedTempFile::new()?,
        );
        file.write_all(&bytes)?;
        let mut blocks = Vec::new();
        Reader::open(file.path()).with_context(damaged)?.read(false, |block| {
            blocks.push(block);
            Ok(())
        })?;
        ensure!(matches!(blocks.first(), Some(Block::Metadata(_))), damaged());
        Ok(blocks)
    }

    /// Each with its number and its size, in order.
    fn parts(&self, device: &Device) -> Result<Vec<(u32, u64)>> {
        let listing = script::run(device, "ls -ln -- \"$1\"", &[&self.store])?
            .unwrap_or_else(|partial| partial);
        let part = |line: &str| {
            let words = Vec::from_iter(line.split_whitespace());
            Some((words.last()?.strip_prefix(PART)?.parse().ok()?, words.get(4)?.parse().ok()?))
        };
        let mut parts = Vec::from_iter(listing.lines().filter_map(part));
        parts.sort_unstable();
        Ok(parts)
    }

    pub fn describe(&self, device: &Device) -> Result<String> {
        let what = match self.header(device).unwrap_or_default().first() {
            Some(Block::Metadata(Metadata { boot: true, .. })) => "the boot".into(),
            Some(Block::Metadata(it)) if !it.command.is_empty() => {
                format!("`{}`", it.command.join(" "))
            }
            Some(Block::Metadata(it)) => {
                format!("{} from {}", it.events.first().map_or("", |it| &it.name), it.target)
            }
            _ => "something unknown".into(),
        };
        let state = match (self.is_running(device, false)?, self.small_file(device, END)?) {
            (true, _) => "is running",
            (false, Some(_)) => "has ended",
            (false, None) => "was cut off",
        };
        let size = units::size(self.parts(device)?.iter().map(|part| part.1).sum());
        Ok(format!(
            "a detached capture of {what} {state} on {}, with {size} in {}.",
            device.agent.name, self.store
        ))
    }

    /// Adds to `folder` what it lacks of the parts, and gives their numbers. Parts only grow.
    pub fn download(&self, device: &Device, folder: &Path) -> Result<Vec<u32>> {
        let cannot = || format!("cannot write {}", folder.display());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(cannot)?;
        let local = |number: u32| folder.join(format!("{PART}{number}"));
        let have = |number| local(number).metadata().map_or(0, |it| it.len());
        let parts = self.parts(device)?;
        let left = parts.iter().map(|&(number, size)| size.saturating_sub(have(number))).sum();
        let speed = device.basics.slow_link.map(|speed| speed as usize);
        let piece = speed
            .map_or(MAX_TRANSFER, |speed| (speed * PIECE_SECONDS).clamp(1 << 10, MAX_TRANSFER));
        let progress = Progress::transfer("Collecting", left);
        for &(number, size) in &parts {
            let mut file = File::options()
                .append(true)
                .create(true)
                .open(local(number))
                .with_context(cannot)?;
            let source = Source::Path(format!("{}/{PART}{number}", self.store));
            // One that cannot be read is as good as lost, and is counted later.
            while have(number) < size
                && let Ok(bytes) = device.agent.read_part(source.clone(), have(number), piece)?
                && !bytes.is_empty()
            {
                file.write_all(&bytes).with_context(cannot)?;
                progress.advance(bytes.len());
            }
        }
        Ok(parts.into_iter().map(|part| part.0).collect())
    }

    pub fn clear(&self, device: &Device) -> Result<()> {
        let folders = Vec::from_iter(self.home.iter().chain([&self.store]).map(String::as_str));
        // The board has named the store, so it is checked before it is removed.
        let folders = Vec::from_iter(
            folders.into_iter().filter(|it| it.contains(NAME) || *it == boot::SPOOL),
        );
        let removed = script::run(device, "rm -rf -- \"$@\"", &folders)?;
        removed.map_err(anyhow::Error::msg).context("cannot clear the spool")?;
        if boot::is_left(device)? && !boot::is_armed(device)? {
            boot::remove(device)
        } else {
            Ok(())
        }
    }
}
