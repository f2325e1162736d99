//! Captures that run without us: leaving one on a board, and collecting it.

pub mod assemble;
pub mod boot;
mod spool;

use anyhow::{Context, Result, bail, ensure};
use stackwire_profile::recording::{Block, Writer};
use stackwire_profile::units;
use stackwire_protocol::extras::{self, Extra};
use stackwire_protocol::message::Request;
use stackwire_resolve::symbols::Finder;

pub use spool::Spool;

use super::JobArgs;
use super::setup::Setup;
use crate::board::Device;
use crate::plan::Settings;
use crate::terminal;

pub const MIN_SIZE: u64 = 1 << 20;
const DEFAULT_IN_RAM: u64 = 32 << 20;
const DEFAULT_IN_A_STORE: u64 = 256 << 20;

pub struct Wish {
    pub store: Option<String>,
    pub max_bytes: Option<u64>,
    pub next_boot: bool,
}

pub fn detach(
    device: &Device,
    job: &JobArgs,
    settings: Settings,
    wish: &Wish,
    mut finder: Finder,
) -> Result<()> {
    let collect = collect_command(device, wish.store.as_deref());
    if let Some(spool) = Spool::find(device, wish.store.as_deref())? {
        bail!("{}\n`{collect}` gets it, and with --discard drops it.", spool.describe(device)?);
    }
    ensure!(
        !boot::is_armed(device)?,
        "a capture is armed for the next boot. `{collect} --discard` removes it."
    );
    let max_bytes = size(device, wish)?;
    let settings = Settings { spool_bytes: Some(max_bytes), is_live: false, ..settings };
    let mut setup = Setup::new(device, job, settings, &mut finder)?;
    let (folder, store) = match wish.next_boot {
        true => (boot::SPOOL.into(), None),
        false => {
            (spool::folder_beside_the_agent(device)?, wish.store.as_deref().map(spool::folder_in))
        }
    };
    let place = store.clone().unwrap_or_else(|| "RAM".into());
    setup.planned.extras.spool =
        Some(extras::Spool { folder, store, max_bytes, header: header(&setup, wish)?.into() });
    if wish.next_boot {
        boot::arm(device, &setup, wish.store.as_deref(), max_bytes)?;
        terminal::say(format_args!("Reboot the board. Then `{collect}` gets the recording."));
        return Ok(());
    }
    if let Some(folder) = &wish.store {
        let made = crate::board::script::run(device, "mkdir -p -- \"$1\"", &[folder])?;
        made.map_err(anyhow::Error::msg).context("cannot use the folder of --store")?;
    }
    let _interrupt = setup.start(device, job)?;
    device.agent.call(Request::Extra(Extra::Detach))?.context("the agent cannot detach")?;
    terminal::say(format_args!(
        "The board records by itself now, and keeps the last {} in {place}.\n`{collect}` ends that, and gets the recording.",
        units::size(max_bytes)
    ));
    Ok(())
}

fn collect_command(device: &Device, store: Option<&str>) -> String {
    let store = store.map(|folder| format!(" --store {folder}")).unwrap_or_default();
    let sudo = if device.uses_sudo { " --sudo" } else { "" };
    format!("stackwire collect {}{sudo}{store}", device.agent.name)
}

fn size(device: &Device, wish: &Wish) -> Result<u64> {
    if wish.store.is_some() && !wish.next_boot {
        return Ok(wish.max_bytes.unwrap_or(DEFAULT_IN_A_STORE));
    }
    let available = device.basics.available_memory.unwrap_or(u64::MAX);
    let size = wish.max_bytes.unwrap_or(DEFAULT_IN_RAM.min(available / 8).max(MIN_SIZE));
    ensure!(
        size <= available / 2,
        "a spool of {} would take over half of the {} of RAM that is available. Lower --max-size, or use --store.",
        units::size(size),
        units::size(available)
    );
    Ok(size)
}

/// The start of the recording. The next boot's kernel is described when it is collected.
fn header(setup: &Setup, wish: &Wish) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let (path, mut metadata) = (folder.path().join("header"), setup.metadata.clone());
    let mut writer = Writer::create(&path)?;
    metadata.boot = wish.next_boot;
    metadata.clock_offset = metadata.clock_offset.filter(|_| !wish.next_boot);
    writer.write(&Block::Metadata(metadata))?;
    if !wish.next_boot {
        writer.write(&Block::Kernel(setup.kernel.info.clone()))?;
    }
    setup.warnings.iter().try_for_each(|warning| writer.write(&Block::Warning(warning.clone())))?;
    Ok(std::fs::read(path)?)
}
