//! Where a spool goes and how large it may be, decided before anything is made.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use stackwire_profile::units;
use stackwire_protocol::extras::{Extra, Place};
use stackwire_protocol::message::{Answer, Request};
use stackwire_stream::spool::spare_bytes;

use super::mounts::{self, Mounts};
use super::{MIN_SIZE, Wish, boot, spool};
use crate::board::Device;
use crate::link::{PLACES, Reply, unexpected};

const DEFAULT_IN_RAM: u64 = 32 << 20;
const DEFAULT_IN_A_STORE: u64 = 256 << 20;
/// logind empties these of a user's files when the last session is gone.
const CLEARED_AT_LOGOUT: [&str; 2] = ["/dev/shm", "/run/user"];

pub struct Site {
    /// The spool's own folder, where `collect` looks first.
    pub home: String,
    pub store: Option<Store>,
    pub max_bytes: u64,
    pub is_cleared_at_logout: bool,
}

pub struct Store {
    /// The folder of `--store`, without links.
    pub path: String,
    pub mount_point: String,
    pub is_in_ram: bool,
    room: u64,
}

impl Site {
    pub fn choose(device: &Device, wish: &Wish) -> Result<Self> {
        let store = wish.store.as_deref().map(|path| Store::check(device, path)).transpose()?;
        let home = if wish.next_boot { None } else { Some(home(device, store.is_some())?) };
        let bulk = match (&store, &home) {
            (Some(store), _) => Some((&*store.path, store.room)),
            (None, home) => home.as_ref().map(|(_, place)| (&*place.existing, room(place))),
        };
        let is_in_ram = wish.next_boot || store.as_ref().is_none_or(|store| store.is_in_ram);
        let available = device.basics.available_memory.unwrap_or(u64::MAX);
        let max_bytes = size(wish.max_bytes, bulk, is_in_ram.then_some(available))?;
        let is_cleared_at_logout = home.as_ref().is_some_and(|it| is_cleared(&it.1.existing))
            || store.as_ref().is_some_and(|store| is_cleared(&store.path));
        let home = home.map_or(boot::SPOOL.into(), |it| spool::folder_of_user(device, &it.0));
        Ok(Self { home, store, max_bytes, is_cleared_at_logout })
    }
}

fn is_cleared(path: &str) -> bool {
    CLEARED_AT_LOGOUT.iter().any(|folder| Path::new(path).starts_with(folder))
}

fn inspect(device: &Device, paths: &[&str]) -> Result<Vec<Reply<Place>>> {
    let requests = paths.iter().map(|&path| Request::Extra(Extra::Inspect(path.into())));
    let place = |reply: Reply| match reply {
        Ok(Answer::Place(place)) => Ok(Ok(place)),
        Ok(other) => Err(unexpected(&other)),
        Err(failure) => Ok(Err(failure)),
    };
    device.agent.call_all(requests)?.into_iter().map(place).collect()
}

fn room(place: &Place) -> u64 {
    if place.size == 0 { u64::MAX } else { place.free.saturating_sub(spare_bytes(place.size)) }
}

fn read_mounts(device: &Device, planned: Vec<String>) -> Result<Mounts> {
    Ok(Mounts::new(&device.agent.text("/proc/self/mountinfo")?.unwrap_or_default(), planned))
}

fn is_in_ram(place: &Place, mounts: &Mounts) -> bool {
    place.is_in_ram || mounts.of(&place.existing).is_some_and(|mount| mount.is_ram_disk())
}

/// The folder that gets the spool's own. A plain `collect` finds it in any of [`PLACES`].
fn home(device: &Device, has_store: bool) -> Result<(String, Place)> {
    let of_agent = spool::place_of_the_agent(device)?;
    let names = Vec::from_iter(PLACES.into_iter().chain([&*of_agent]));
    let (places, mounts) = (inspect(device, &names)?, read_mounts(device, Vec::new())?);
    let places = names.iter().zip(places).filter_map(|(&name, place)| Some((name, place.ok()?)));
    let usable = places.filter(|(name, place)| {
        let may_be_a_disk = has_store && *name == of_agent;
        place.missing.is_empty()
            && place.is_writable
            && (may_be_a_disk || is_in_ram(place, &mounts))
    });
    let is_usual = PLACES.contains(&&*of_agent);
    let best = usable.min_by_key(|(name, place)| {
        let is_at_risk = !device.basics.is_root && is_cleared(&place.existing);
        let is_second_choice = if is_usual { *name != of_agent } else { room(place) < MIN_SIZE };
        (!is_in_ram(place, &mounts), is_at_risk, is_second_choice)
    });
    best.map(|(name, place)| (name.into(), place)).context(
        "the board has no file system in RAM where this user can keep a spool. \
         Name a folder on a disk or a card with --store.",
    )
}

impl Store {
    fn check(device: &Device, typed: &str) -> Result<Self> {
        let cannot = || format!("cannot use {typed} for --store");
        let fstab = mounts::points_in(&device.agent.text("/etc/fstab")?.unwrap_or_default());
        let place = inspect(device, &[typed])?.remove(0).with_context(cannot)?;
        let path = without_links(&place)
            .with_context(|| format!("{}: `..` follows a folder that does not exist.", cannot()))?;
        // A mount point may be named through a link. To look at another's could mount it, or hang.
        let may_matter = |point: &&str| {
            let name = Path::new(point).file_name().unwrap_or_default();
            Path::new(typed).iter().chain(Path::new(&path)).any(|part| part == name)
        };
        let points = Vec::from_iter(fstab.iter().map(String::as_str).filter(may_matter));
        let planned = inspect(device, &points)?;
        let planned = planned.iter().flatten().filter_map(without_links).collect();
        let mounts = read_mounts(device, planned)?;
        let is_in_ram = is_in_ram(&place, &mounts);
        if let Some(point) = mounts.missing_for(&path, is_in_ram) {
            bail!(
                "{}: nothing is mounted on {point}.\n\
                 Mount the card or the disk first, or leave out --store to record into RAM.",
                cannot()
            );
        }
        ensure!(
            !is_in_ram || !mounts.is_on_the_root(&path),
            "{}: it is on the root file system, which is in RAM.\n\
             Name a folder on a disk or a card, or leave out --store to record into RAM.",
            cannot()
        );
        let mount_point = mounts.of(&path).map_or("/", |mount| &mount.point).into();
        Ok(Self { path, mount_point, is_in_ram, room: room(&place) })
    }
}

fn without_links(place: &Place) -> Option<String> {
    let names = place.existing.split('/').chain(place.missing.split('/'));
    let names = Vec::from_iter(names.filter(|name| !["", "."].contains(name)));
    (!names.contains(&"..")).then(|| format!("/{}", names.join("/")))
}

/// `bulk` is the folder for the samples and its room. `ram` is what is available, if they go there.
fn size(wanted: Option<u64>, bulk: Option<(&str, u64)>, ram: Option<u64>) -> Result<u64> {
    let (folder, room) = bulk.unwrap_or(("", u64::MAX));
    ensure!(
        room >= MIN_SIZE,
        "{folder} is full, and a spool needs at least {}. Make room there, or name another place with --store.",
        units::size(MIN_SIZE)
    );
    let usual = ram.map_or(DEFAULT_IN_A_STORE, |ram| DEFAULT_IN_RAM.min(ram / 8).max(MIN_SIZE));
    let size = wanted.unwrap_or(usual.min(room));
    if let Some(ram) = ram {
        ensure!(
            size <= ram / 2,
            "a spool of {} would take over half of the {} of RAM that is available. Lower --max-size, or use --store with a disk or a card.",
            units::size(size),
            units::size(ram)
        );
    }
    ensure!(
        size <= room,
        "a spool of {} does not fit in {folder}, which has room for {}. Lower --max-size, or name another place with --store.",
        units::size(size),
        units::size(room)
    );
    Ok(size)
}
