//! The kernel's modules, which can come and go during a recording.

use anyhow::Result;
use stackwire_profile::recording::{KernelInfo, KernelModule};
use stackwire_profile::{Warning, WarningCode};
use stackwire_resolve::symbols::hex;
use stackwire_stream::elf;

use super::Device;

pub const LIST: &str = "/proc/modules";

/// Fills in the modules that are loaded now, and gives the text of their list.
pub fn describe(device: &Device, info: &mut KernelInfo) -> Result<String> {
    let list = device.agent.text(LIST)?.unwrap_or_default();
    let modules: Vec<_> = list.lines().filter_map(parse).collect();
    let note =
        |module: &KernelModule| format!("/sys/module/{}/notes/.note.gnu.build-id", module.name);
    let notes = device.agent.read_each(modules.iter().map(note))?;
    let build_id = |(module, note): (&KernelModule, Option<Vec<u8>>)| {
        Some((module.name.clone(), hex(elf::build_id(&note?)?)))
    };
    info.module_build_ids = modules.iter().zip(notes).filter_map(build_id).collect();
    info.modules = modules.iter().all(|module| module.start != 0).then_some(modules);
    Ok(list)
}

fn parse(line: &str) -> Option<KernelModule> {
    let [name, size, _, _, _, start, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let start = u64::from_str_radix(start.trim_start_matches("0x"), 16).ok()?;
    Some(KernelModule { name: name.into(), start, size: size.parse().ok()?, is_transient: false })
}

/// What `before` becomes if a module has come or gone since, and what that costs.
pub fn changes(device: &Device, before: &KernelInfo) -> Result<Option<(KernelInfo, Vec<Warning>)>> {
    let mut after = KernelInfo::default();
    if before.modules.is_some() {
        describe(device, &mut after)?;
    }
    let (Some(old), Some(new)) = (&before.modules, &after.modules) else { return Ok(None) };
    let is_rebuilt = |name: &String| {
        let ids = before.module_build_ids.get(name).zip(after.module_build_ids.get(name));
        ids.is_some_and(|(old, new)| old != new)
    };
    let has_stayed =
        |it: &KernelModule| old.contains(it) && new.contains(it) && !is_rebuilt(&it.name);
    let transient = |all: &[KernelModule]| -> Vec<_> {
        let changed = all.iter().filter(|module| !has_stayed(module));
        changed.map(|module| KernelModule { is_transient: true, ..module.clone() }).collect()
    };
    let (gone, come) = (transient(old), transient(new));
    if gone.is_empty() && come.is_empty() {
        return Ok(None);
    }
    let warnings = gone.iter().filter_map(|old| replacement(old, &come)).collect();
    let stayed = old.iter().filter(|module| has_stayed(module)).cloned();
    let mut merged =
        KernelInfo { modules: Some(stayed.chain(gone).chain(come).collect()), ..before.clone() };
    merged.module_build_ids.extend(after.module_build_ids.clone());
    merged.module_build_ids.retain(|name, _| !is_rebuilt(name));
    Ok(Some((merged, warnings)))
}

fn replacement(old: &KernelModule, come: &[KernelModule]) -> Option<Warning> {
    let overlaps = |new: &&KernelModule| {
        new.start.wrapping_sub(old.start) < old.size || old.start.wrapping_sub(new.start) < new.size
    };
    let message = format!(
        "during the recording, the kernel module {} took the place of {}. A frame there can be of \
         either, so it has no name.\nUnload the old one before recording.",
        come.iter().find(overlaps)?.name,
        old.name
    );
    Some(Warning::new(WarningCode::KernelModuleReplaced, message))
}
