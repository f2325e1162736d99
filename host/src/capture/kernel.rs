//! Getting the names of the board's kernel functions.

use anyhow::Result;
use stackwire_protocol::elf;
use stackwire_protocol::message::Source;

use super::Device;
use crate::cache;
use crate::recording::KernelInfo;
use crate::symbols::{Kallsyms, hex};
use crate::terminal::Progress;

const KALLSYMS: &str = "/proc/kallsyms";
/// Its first lines move with the kernel's address, and are zero if we may not see that.
const FINGERPRINT_BYTES: usize = 1024;

/// This is done before the job starts, because listing symbols keeps a small CPU busy for seconds.
pub fn read(device: &Device) -> Result<(KernelInfo, Kallsyms)> {
    let agent = &device.agent;
    let modules = agent.text("/proc/modules")?.unwrap_or_default();
    let modules: Vec<_> = modules.lines().map(|line| line.split(' ').collect::<Vec<_>>()).collect();
    let notes = modules
        .iter()
        .map(|columns| format!("/sys/module/{}/notes/.note.gnu.build-id", columns[0]));
    let notes = agent.read_each(["/sys/kernel/notes".into()].into_iter().chain(notes))?;
    let mut build_ids = notes.iter().map(|notes| elf::build_id(notes.as_ref()?).map(hex));
    let mut info = KernelInfo { build_id: build_ids.next().flatten(), ..KernelInfo::default() };
    info.module_build_ids = modules
        .iter()
        .zip(build_ids)
        .filter_map(|(columns, id)| Some((columns[0].into(), id?)))
        .collect();

    let first_lines =
        agent.read_part(Source::Path(KALLSYMS.into()), 0, FINGERPRINT_BYTES)?.unwrap_or_default();
    let addresses: Vec<_> = modules.iter().map(|columns| (columns[0], columns.get(5))).collect();
    let fingerprint = format!(
        "{:08x}\n",
        crc32fast::hash(format!("{first_lines:?}{addresses:?}{info:?}").as_bytes())
    );
    let name = info.build_id.as_ref().map(|id| format!("kernels/{id}"));
    let cached =
        name.as_ref().and_then(cache::read).filter(|text| text.starts_with(fingerprint.as_bytes()));
    let text = match cached {
        Some(text) => text,
        None => {
            let progress = Progress::status();
            progress.set_message("Reading the kernel's symbols");
            let text =
                [fingerprint.into_bytes(), agent.read(KALLSYMS)?.unwrap_or_default()].concat();
            name.and_then(|name| cache::write(name, &text));
            text
        }
    };
    let kallsyms = Kallsyms::parse(&String::from_utf8_lossy(&text));
    info.text_start = kallsyms.text_start;
    Ok((info, kallsyms))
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
