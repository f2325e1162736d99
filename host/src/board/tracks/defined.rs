//! The tracks that a board file or the user defines: files, registers and counters.

use anyhow::{Context, Result, bail, ensure};
use stackwire_boards::{Track, TrackSource};
use stackwire_profile::recording::{Meaning, Shape, Wrap};
use stackwire_protocol::message::Activity;
use stackwire_protocol::tracks::Register;

use super::offer::{Input, Offer};
use super::sensors::{listed, texts};
use crate::board::spec::Spec;
use crate::board::{Device, abilities, events, refusal};

const UIO: &str = "/sys/class/uio";

/// An event of the cores gives one for each CPU.
pub fn offers(device: &Device, name: &str, track: &Track) -> Result<Vec<Offer>> {
    let shape = if track.is_total { Shape::Rate } else { Shape::Level };
    let unit = |fallback: &str| {
        track.unit.as_deref().unwrap_or(fallback).to_owned()
            + if track.is_total { "/s" } else { "" }
    };
    let offers = match &track.source {
        TrackSource::File { path, width } => {
            // Opening and closing one has effects, and a read takes an interrupt's count.
            ensure!(
                !path.starts_with("/dev/uio"),
                "{path} is a UIO device, and no file of text. Define its register in a board file."
            );
            let offer = Offer::of_file("file", name.into(), shape, &unit(""), path);
            vec![offer.wrapping(width.map_or(Wrap::Unknown, Wrap::Bits))]
        }
        &TrackSource::Register { ref uio, map, offset, width } => {
            let register =
                locate(device, uio, Register { device: 0, map, offset, bytes: width / 8 })?;
            let source = format!("/dev/uio{}", register.device);
            let offer = Offer::new("register", name.into(), shape, &unit(""), &source);
            vec![offer.plus(Input::Register(register)).wrapping(Wrap::Bits(width))]
        }
        TrackSource::Events { event, per: None } => {
            let specs = counted(device, event)?;
            let own_unit = match &specs[0].scale {
                _ if specs[0].is_clock() => "ns",
                scale => scale.as_ref().map_or("", |scale| &scale.1),
            };
            let blank = Offer::new("pmu", name.into(), Shape::Rate, &unit(own_unit), event);
            of_counters(device, &blank, &specs, &[])
        }
        TrackSource::Events { event, per: Some(per) } => {
            let (unit, source) =
                (track.unit.as_deref().unwrap_or(""), format!("{event} per {per}"));
            let blank = Offer::new("pmu", name.into(), Shape::Ratio, unit, &source);
            of_counters(device, &blank, &counted(device, event)?, &counted(device, per)?)
        }
    };
    Ok(offers.into_iter().map(|offer| offer.scaled(track.scale)).collect())
}

/// Finds the device, and makes sure that the register lies within what it maps.
fn locate(device: &Device, uio: &str, register: Register) -> Result<Register> {
    let entries = listed(device, UIO, "uio")?;
    let names = texts(device, entries.iter().map(|it| format!("{UIO}/{it}/name")).collect())?;
    let all: Vec<_> =
        entries.iter().zip(names.into_iter().map(Option::unwrap_or_default)).collect();
    let describe = |all: &[&(&String, String)]| {
        Vec::from_iter(all.iter().map(|(entry, name)| format!("{entry} ({name})"))).join(", ")
    };
    // Newer kernels leave the unit address out of the name.
    let fits = |(entry, name): &&(&String, String)| {
        [entry.as_str(), name.as_str(), name.split('@').next().unwrap_or_default()].contains(&uio)
    };
    let entry = match &Vec::from_iter(all.iter().filter(fits))[..] {
        [(entry, _)] => entry,
        [] if all.is_empty() => bail!(
            "the board has no UIO device. It needs CONFIG_UIO, and a driver such as uio_pdrv_genirq \
             that is bound to `{uio}`."
        ),
        [] => {
            bail!("no UIO device is called `{uio}`. There are: {}", describe(&Vec::from_iter(&all)))
        }
        several => bail!("`{uio}` fits several devices. Name one of: {}", describe(several)),
    };
    let bus = device.agent.text(&format!("{UIO}/{entry}/device/modalias"))?.unwrap_or_default();
    ensure!(
        !bus.starts_with("pci:"),
        "{entry} is a PCI device. Closing it would turn off its bus mastering, and so stop its DMA.\n\
         Have the program that drives it write the value to a file, and record that as NAME=PATH."
    );
    let Register { map, offset, bytes, .. } = register;
    let paths = ["size", "offset"].map(|file| format!("{UIO}/{entry}/maps/map{map}/{file}"));
    let hex =
        |text: &Option<String>| u64::from_str_radix(text.as_ref()?.strip_prefix("0x")?, 16).ok();
    let files = texts(device, paths.into())?;
    let size = hex(&files[0]).with_context(|| format!("{entry} has no map {map}"))?;
    let start = hex(&files[1]).unwrap_or(0);
    let room = size.saturating_sub(start);
    ensure!(
        u64::from(offset) + u64::from(bytes) <= room,
        "offset {offset:#x} lies outside the {room:#x} bytes of {entry}'s map {map}"
    );
    let offset = u32::try_from(start + u64::from(offset))?;
    Ok(Register { device: entry["uio".len()..].parse()?, offset, ..register })
}

/// The events in `list`, if this user can count them all.
fn counted(device: &Device, list: &str) -> Result<Vec<Spec>> {
    let (basics, specs) = (&device.basics, events::resolve(device, &[(list.into(), None)])?);
    let may_watch = basics.is_root || basics.perf_event_paranoid.is_some_and(|level| level < 1);
    ensure!(may_watch, refusal::privilege(basics, "watch the whole system", 0));
    // An uncore event cannot be tried on the agent alone.
    for spec in specs.iter().filter(|spec| !spec.is_uncore) {
        let activity = spec.cpus.first().map_or(Activity::None, |&cpu| Activity::OpenOn(cpu));
        if let Err(failure) = abilities::probe(device, spec.attr, activity)? {
            bail!("`{}`: {}", spec.name, refusal::of_counter(basics, spec, &failure));
        }
    }
    Ok(specs)
}

fn of_counters(device: &Device, blank: &Offer, terms: &[Spec], divisor: &[Spec]) -> Vec<Offer> {
    let online = &device.basics.online_cpus;
    // Each counter of `specs`, on one CPU or on all, with what a count is worth.
    let inputs = |specs: &[Spec], only: Option<u32>| {
        let mut inputs = Vec::new();
        for spec in specs {
            let cpus = if spec.cpus.is_empty() { online } else { &spec.cpus };
            let cpus = cpus.iter().filter(|&&cpu| only.is_none_or(|only| only == cpu));
            let weight = spec.scale.as_ref().map_or(1.0, |scale| scale.0);
            inputs.extend(cpus.map(|&cpu| (Input::Counter { attr: spec.attr, cpu }, weight)));
        }
        inputs
    };
    let offer = |cpu: Option<u32>| {
        let (above, below) = (inputs(terms, cpu), inputs(divisor, cpu));
        if above.is_empty() || below.is_empty() != divisor.is_empty() {
            return None;
        }
        let offer =
            above.into_iter().fold(blank.clone(), |it, (input, by)| it.plus_times(input, by));
        let offer = below.into_iter().fold(offer, |it, (input, by)| it.over(input, by));
        Some(offer.wrapping(Wrap::Bits(64)).with(|it| {
            it.name = cpu.map_or(it.name.clone(), |cpu| format!("cpu{cpu}.{}", it.name));
            (it.cpu, it.meaning) = (cpu, Meaning::Counter);
        }))
    };
    match terms.iter().chain(divisor).any(|spec| spec.is_uncore) {
        true => Vec::from_iter(offer(None)),
        false => online.iter().filter_map(|&cpu| offer(Some(cpu))).collect(),
    }
}
