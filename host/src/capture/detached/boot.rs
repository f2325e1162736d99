//! Arming one capture for the next boot. The scripts beside this file run on the board.

use anyhow::{Context, Result, anyhow, ensure};
use stackwire_profile::text::printable;
use stackwire_protocol::extras::Extra;
use stackwire_protocol::message::{Request, ToHost};
use stackwire_protocol::wire::{self, GREETING, Inbox, MAX_TRANSFER};

use super::site::Site;
use crate::board::{Device, script};
use crate::capture::setup::Setup;
use crate::link::quote;
use crate::terminal;

/// The scripts know it too.
const FOLDER: &str = "/etc/stackwire-boot";
pub const SPOOL: &str = "/etc/stackwire-boot/ram/spool";
const START: &str = include_str!("start.sh");
const HOOK: &str = include_str!("hook.sh");
/// Beside the spool: the agent, and what its file system keeps free.
const SPARE_BYTES: u64 = 10 << 20;

pub fn is_armed(device: &Device) -> Result<bool> {
    Ok(device.agent.list(FOLDER)?.is_ok_and(|names| names.iter().any(|name| name == "orders")))
}

pub fn is_left(device: &Device) -> Result<bool> {
    Ok(device.agent.list(FOLDER)?.is_ok())
}

/// Refuses a board whose init we do not know how to change.
pub(super) fn check(device: &Device) -> Result<()> {
    ensure!(device.basics.is_root, "--next-boot takes root. Add --sudo, or log in as root.");
    script::run(device, HOOK, &["check"])?.map(drop).map_err(|why| {
        anyhow!(
            "--next-boot cannot safely change how this board starts: {}.\n\
             Use --detach as soon as the board is up.",
            printable(&why)
        )
    })
}

pub(super) fn arm(device: &Device, setup: &Setup, site: &Site) -> Result<()> {
    ensure!(
        setup.planned.changes.is_empty(),
        "--next-boot changes no setting, so it takes no FIFO, kprobe or `sched_stat` event."
    );
    let orders = setup.requests().into_iter().chain([Request::Extra(Extra::Detach)]);
    let orders = Vec::from_iter(orders.flat_map(|request| wire::encode(&request)));
    let kernel = script::run(device, "uname -rv", &[])?.unwrap_or_default();
    let settings = format!(
        "size={}\nstore={}\nmount={}\nkernel={}\n",
        site.max_bytes + SPARE_BYTES,
        quote(site.store.as_ref().map_or("", |store| &store.path)),
        quote(site.store.as_ref().map_or("", |store| &store.mount_point)),
        quote(&kernel)
    );
    let files = [
        ("orders", &orders[..]),
        ("settings", settings.as_bytes()),
        ("start", START.as_bytes()),
        ("hook", HOOK.as_bytes()),
    ];
    for (name, bytes) in files {
        for part in bytes.chunks(MAX_TRANSFER) {
            let push = Request::Push { name: name.into(), bytes: part.to_vec().into() };
            device.agent.call(push)?.context("cannot put a file beside the agent")?;
        }
    }
    let written = script::run(device, "exec sh ./hook add", &[])?;
    terminal::say(written.map_err(anyhow::Error::msg).context("cannot arm the next boot")?);
    Ok(())
}

pub fn remove(device: &Device) -> Result<()> {
    let removed = script::run(device, HOOK, &["purge"])?;
    removed.map(drop).map_err(anyhow::Error::msg).with_context(|| format!("cannot remove {FOLDER}"))
}

/// Why the boot's capture did not start, as far as its log says.
pub fn failure(device: &Device) -> Result<Option<String>> {
    let log = device.agent.read(&format!("{FOLDER}/ram/log"))?.unwrap_or_default();
    let Some(replies) = log.strip_prefix(GREETING) else {
        return Ok(
            Some(String::from_utf8_lossy(&log).trim().to_owned()).filter(|text| !text.is_empty())
        );
    };
    let mut inbox = Inbox::default();
    inbox.add(replies);
    let mut messages = std::iter::from_fn(|| inbox.take().ok()?);
    Ok(messages.find_map(|it| {
        if let (ToHost::Reply(Err(failure)), _) = it { Some(failure.text) } else { None }
    }))
}
