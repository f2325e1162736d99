//! The tracks that `/proc` has: load, memory, disks, networks, interrupts and pressure.

use anyhow::Result;
use stackwire_profile::recording::{Meaning, Shape, Wrap};
use stackwire_stream::Arch;

use super::offer::{Input, Offer, name_part};
use crate::board::Device;

const STAT: &str = "/proc/stat";
const SECTOR_BYTES: f64 = 512.0;

fn text(device: &Device, path: &str) -> Result<String> {
    Ok(device.agent.text(path)?.unwrap_or_default())
}

pub fn load(device: &Device) -> Result<Vec<Offer>> {
    /// Between them lie user, nice, system, irq, softirq and steal. Guests' time is in user's too.
    const IDLE_AND_IOWAIT: [u16; 2] = [3, 4];
    let of_cpu = |&cpu: &u32| {
        let mut offer = Offer::new("cpu", format!("cpu{cpu}.load"), Shape::Ratio, "%", STAT);
        for word in 0..8 {
            let ticks = Input::word(STAT, &format!("cpu{cpu} "), word);
            offer = offer.over(ticks.clone(), 1.0);
            if !IDLE_AND_IOWAIT.contains(&word) {
                offer = offer.plus(ticks);
            }
        }
        let offer = offer.wrapping(Wrap::Never).scaled(100.0);
        offer.with(|it| (it.cpu, it.ceiling) = (Some(cpu), Some(100.0)))
    };
    Ok(device.basics.online_cpus.iter().map(of_cpu).collect())
}

pub fn memory(device: &Device) -> Result<Vec<Offer>> {
    const MEMINFO: &str = "/proc/meminfo";
    const VMSTAT: &str = "/proc/vmstat";
    let (meminfo, vmstat) = (text(device, MEMINFO)?, text(device, VMSTAT)?);
    let has = |text: &str, key: &str| text.lines().any(|line| line.starts_with(key));
    let size = |name: &str, keys: &[(&str, f64)]| {
        let offer = Offer::new("memory", format!("memory.{name}"), Shape::Level, "B", MEMINFO);
        let add = |offer: Offer, &(key, sign): &(&str, f64)| {
            offer.plus_times(Input::word(MEMINFO, key, 0), sign)
        };
        let is_known = keys.iter().all(|(key, _)| has(&meminfo, key));
        is_known.then(|| keys.iter().fold(offer, add).scaled(1024.0))
    };
    // Before Linux 3.14, the kernel makes no estimate of what is available.
    let used = size("used", &[("MemTotal:", 1.0), ("MemAvailable:", -1.0)]).or_else(|| {
        size("used", &[("MemTotal:", 1.0), ("MemFree:", -1.0), ("Inactive(file):", -1.0)])
    });
    let mut offers = Vec::from_iter(used.into_iter().chain(size("free", &[("MemFree:", 1.0)])));
    for (name, key) in [("memory.faults", "pgfault "), ("memory.major-faults", "pgmajfault ")] {
        let offer = Offer::new("memory", name.into(), Shape::Rate, "/s", VMSTAT);
        offers.extend(has(&vmstat, key).then(|| offer.plus(Input::word(VMSTAT, key, 0))));
    }
    let [minor, major, resident] = [7, 9, 21].map(Input::OfProcess);
    let of_process = |name: &str, shape, unit| {
        Offer::new("memory", format!("process.{name}"), shape, unit, "/proc/PID/stat")
    };
    let pages = of_process("memory", Shape::Level, "B").plus(resident).scaled(page_size(device)?);
    offers.extend([
        pages.with(|it| it.meaning = Meaning::Resident),
        of_process("faults", Shape::Rate, "/s").plus(minor).plus(major.clone()),
        of_process("major-faults", Shape::Rate, "/s").plus(major),
    ]);
    Ok(offers)
}

fn page_size(device: &Device) -> Result<f64> {
    const AT_PAGESZ: u64 = 6;
    let word = if device.basics.arch == Arch::Arm { 4 } else { 8 };
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
    let vector = device.agent.read("/proc/self/auxv")?.unwrap_or_default();
    let entry = vector.chunks_exact(2 * word).find(|entry| number(&entry[..word]) == AT_PAGESZ);
    Ok(entry.map_or(4096, |entry| number(&entry[word..])) as f64)
}

pub fn disks(device: &Device) -> Result<Vec<Offer>> {
    const DISKSTATS: &str = "/proc/diskstats";
    let table = text(device, DISKSTATS)?;
    let names = Vec::from_iter(table.lines().filter_map(|line| line.split_whitespace().nth(2)));
    // A partition is not in this folder, and an unused loop device has no size.
    let sizes = names.iter().map(|name| format!("/sys/block/{}/size", name.replace('/', "!")));
    let mut offers = Vec::new();
    for (name, size) in names.iter().zip(device.agent.read_each(sizes)?) {
        let spaced = format!(" {name} ");
        let line = table.lines().find_map(|line| line.trim_start().split_once(&spaced));
        let (Some((numbers, _)), true) = (line, size.is_some_and(|it| it != b"0\n")) else {
            continue;
        };
        for (way, word) in [("read", 2), ("write", 6)] {
            let name = format!("io.{}.{way}", name_part(name));
            let sectors = Input::word(DISKSTATS, &format!("{numbers}{spaced}"), word);
            let offer = Offer::new("io", name, Shape::Rate, "B/s", DISKSTATS);
            offers.push(offer.plus(sectors).scaled(SECTOR_BYTES));
        }
    }
    Ok(offers)
}

pub fn networks(device: &Device) -> Result<Vec<Offer>> {
    const DEV: &str = "/proc/net/dev";
    let mut offers = Vec::new();
    for (name, _) in text(device, DEV)?.lines().filter_map(|line| line.trim().rsplit_once(':')) {
        for (way, word) in [("rx", 0), ("tx", 8)] {
            let track = format!("net.{}.{way}", name_part(name));
            let bytes = Input::word(DEV, &format!("{name}:"), word);
            offers.push(Offer::new("net", track, Shape::Rate, "B/s", DEV).plus(bytes));
        }
    }
    Ok(offers)
}

/// `/proc/interrupts` names them. `/proc/stat` has their sums over the CPUs, for less work.
pub fn interrupts(device: &Device) -> Result<Vec<Offer>> {
    let offer = |name: String, word| {
        Offer::new("irq", name, Shape::Rate, "/s", STAT).plus(Input::word(STAT, "intr ", word))
    };
    let table = text(device, "/proc/interrupts")?;
    let each = table.lines().filter_map(|line| {
        let (number, rest) = line.trim().split_once(':')?;
        let number: u16 = number.parse().ok()?;
        let handler = name_part(rest.rsplit("  ").next()?);
        Some(
            offer(format!("irq.{number}.{handler}"), number.checked_add(1)?)
                .wrapping(Wrap::Bits(32)),
        )
    });
    Ok([offer("irq.all".into(), 0)].into_iter().chain(each).collect())
}

/// The share of the time in which some task was stalled for want of `resource`.
pub fn pressure(device: &Device, resource: &'static str) -> Result<Vec<Offer>> {
    let path = format!("/proc/pressure/{resource}");
    let offer = Offer::new(resource, format!("pressure.{resource}"), Shape::Rate, "%", &path);
    let offer = offer.plus(Input::word(&path, "some ", 7)).scaled(100.0 / 1e6);
    Ok(Vec::from_iter(text(device, &path)?.starts_with("some ").then_some(offer)))
}
