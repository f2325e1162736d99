//! Getting the names of the board's kernel functions.

use anyhow::{Result, bail};
use stackwire_profile::recording::{KernelInfo, KernelSymbol};
use stackwire_protocol::message::{Answer, Request, Source};
use stackwire_protocol::packed::unpack_file;
use stackwire_resolve::cache;
use stackwire_resolve::symbols::{Kallsyms, KernelNames, hex};
use stackwire_stream::elf;

use crate::board::{Device, modules};
use crate::link::unexpected;
use crate::terminal::{self, Progress};

const KALLSYMS: &str = "/proc/kallsyms";
/// Its first lines move with the kernel's address, and are zero if we may not see that.
const FINGERPRINT_BYTES: usize = 1024;
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
/// Each batch makes the board list all of its symbols, and takes it some 100 bytes an address.
const ADDRESSES_AT_ONCE: usize = 8192;
const MAX_SELECTION: usize = 4 << 20;

/// This is done before the job starts, because listing symbols keeps a small CPU busy for seconds.
/// On a slow link the list stays empty unless it is in the cache: see [`symbols_around`].
pub fn read(device: &Device) -> Result<(KernelInfo, Kallsyms)> {
    let agent = &device.agent;
    let notes = agent.read("/sys/kernel/notes")?.unwrap_or_default();
    let mut info = KernelInfo { build_id: elf::build_id(&notes).map(hex), ..KernelInfo::default() };
    let modules_text = modules::describe(device, &mut info)?;
    info.boot_id = agent.text(BOOT_ID)?;

    let first_lines = first_lines(device)?;
    let kallsyms = match Cached::new(&info, &first_lines, &modules_text).read() {
        Some(kallsyms) => kallsyms,
        None if agent.traits().bytes_per_second.is_some() => {
            info.text_start = text_start(device, &first_lines)?;
            return Ok((info, Kallsyms::default()));
        }
        None => Cached::new(&info, &first_lines, &modules_text).fetch(device)?,
    };
    info.text_start = kallsyms.text_start;
    Ok((info, kallsyms))
}

/// Reads the whole list after all, for a live view on a slow link.
pub fn read_deferred(
    device: &Device,
    KernelNames { info, kallsyms, .. }: &mut KernelNames,
) -> Result<()> {
    if kallsyms.is_empty() && info.text_start.is_some() {
        terminal::say("Reading the kernel's symbols, once for this kernel. --no-fetch skips that.");
        let modules = device.agent.text(modules::LIST)?.unwrap_or_default();
        *kallsyms = Cached::new(info, &first_lines(device)?, &modules).fetch(device)?;
    }
    Ok(())
}

/// The cache's copy of the list.
struct Cached {
    name: Option<String>,
    /// The copy's first line, which changes if the kernel or a module moves.
    fingerprint: String,
}

impl Cached {
    fn new(info: &KernelInfo, first_lines: &[u8], modules: &str) -> Self {
        let addresses: Vec<_> =
            modules.lines().map(|line| (line.split(' ').next(), line.split(' ').nth(5))).collect();
        let facts = format!("{first_lines:?}{addresses:?}{:?}", info.module_build_ids);
        Self {
            name: info.build_id.as_ref().map(|id| format!("kernels/{id}")),
            fingerprint: format!("{:08x}\n", crc32fast::hash(facts.as_bytes())),
        }
    }

    fn read(&self) -> Option<Kallsyms> {
        let text = cache::read(self.name.as_ref()?)?;
        text.starts_with(self.fingerprint.as_bytes()).then(|| parse(&text))
    }

    fn fetch(self, device: &Device) -> Result<Kallsyms> {
        let progress = Progress::status();
        progress.set_message("Reading the kernel's symbols");
        let list = device.agent.read(KALLSYMS)?.unwrap_or_default();
        let text = [self.fingerprint.into_bytes(), list].concat();
        self.name.and_then(|name| cache::write(name, &text));
        Ok(parse(&text))
    }
}

fn parse(text: &[u8]) -> Kallsyms {
    Kallsyms::parse(&String::from_utf8_lossy(text))
}

fn first_lines(device: &Device) -> Result<Vec<u8>> {
    let source = Source::Path(KALLSYMS.into());
    Ok(device.agent.read_part(source, 0, FINGERPRINT_BYTES)?.unwrap_or_default())
}

fn text_start(device: &Device, first_lines: &[u8]) -> Result<Option<u64>> {
    match parse(first_lines) {
        first if first.text_start.is_some() => Ok(first.text_start),
        _ => Ok(symbols_named(device, &["_stext"])?.text_start),
    }
}

fn select(device: &Device, addresses: &[u64], names: &[&str]) -> Result<Kallsyms> {
    let before = [0].iter().chain(addresses);
    let steps = addresses.iter().zip(before).map(|(this, last)| this.wrapping_sub(*last)).collect();
    let names = names.iter().map(ToString::to_string).collect();
    match device.agent.call(Request::KernelSymbols { steps, names })? {
        Ok(Answer::Bytes(bytes)) => match unpack_file(&bytes, MAX_SELECTION) {
            Ok(text) => Ok(parse(&text)),
            Err(_) => bail!("the agent sent a damaged list of symbols"),
        },
        Ok(other) => Err(unexpected(&other)),
        Err(_) => Ok(Kallsyms::default()),
    }
}

/// Good for asking whether they exist, but not for naming addresses.
pub fn symbols_named(device: &Device, names: &[&str]) -> Result<Kallsyms> {
    select(device, &[], names)
}

/// The symbols that name `addresses`, which rise, in the kernel that `recorded` describes.
pub fn symbols_around(
    device: &Device,
    recorded: &KernelInfo,
    addresses: &[u64],
) -> Result<Kallsyms> {
    let mut found = Kallsyms::default();
    let Some(then) = recorded.text_start.filter(|_| !addresses.is_empty()) else {
        return Ok(found);
    };
    let notes = device.agent.read("/sys/kernel/notes")?.unwrap_or_default();
    let is_same_boot =
        recorded.boot_id.is_some() && device.agent.text(BOOT_ID)? == recorded.boot_id;
    let is_same_kernel =
        recorded.build_id.is_some() && elf::build_id(&notes).map(hex) == recorded.build_id;
    if !is_same_boot && !is_same_kernel {
        terminal::warn(
            "the board runs another kernel now, so kernel frames get no names. Give the vmlinux that ran with --symbols.",
        );
        return Ok(found);
    }
    let Some(now) = text_start(device, &first_lines(device)?)? else {
        terminal::warn(explain_absence(device)?);
        return Ok(found);
    };
    let progress = Progress::status();
    progress.set_message("Naming the kernel's frames");
    // Another boot may have put the kernel elsewhere, and its modules in any order.
    let slide = now.wrapping_sub(then);
    for batch in addresses.chunks(ADDRESSES_AT_ONCE) {
        let moved: Vec<_> = batch.iter().map(|address| address.wrapping_add(slide)).collect();
        for symbol in select(device, &moved, &[])?.into_symbols() {
            let (start, end) = (symbol.start.wrapping_sub(slide), symbol.end.wrapping_sub(slide));
            if is_same_boot || symbol.module.is_none() {
                found.add(KernelSymbol { start, end, ..symbol });
            }
        }
    }
    Ok(found)
}

/// Why there were none.
pub fn explain_absence(device: &Device) -> Result<String> {
    let why = match device.sysctl("kptr_restrict")? {
        _ if device.agent.read_part(Source::Path(KALLSYMS.into()), 0, 1)?.is_err() => {
            "it has no /proc/kallsyms. Rebuild it with CONFIG_KALLSYMS=y"
        }
        Some(2) => "kernel.kptr_restrict is 2. Run `sysctl kernel.kptr_restrict=1` on the board",
        _ => "kernel.kptr_restrict hides them from this user. Add --sudo, or set it to 0",
    };
    Ok(format!("the kernel's frames get no names, because {why}."))
}
