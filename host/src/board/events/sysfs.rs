//! Events of the PMUs that the board describes in sysfs.

use anyhow::{Context, Result, anyhow, bail, ensure};
use stackwire_protocol::attr::Attr;

use crate::board::spec::Spec;
use crate::board::{Device, parse_cpu_list};
use crate::link::Agent;

const ROOT: &str = "/sys/bus/event_source/devices";

fn pmus(device: &Device) -> Result<Vec<String>> {
    Ok(device.agent.list(ROOT)?.unwrap_or_default())
}

fn cpus_in(file: &[u8]) -> Option<Vec<u32>> {
    parse_cpu_list(&String::from_utf8_lossy(file)).ok()
}

/// The PMUs that say which CPUs they belong to.
pub fn core_pmus(agent: &Agent) -> Result<Vec<(String, Vec<u32>)>> {
    let names = agent.list(ROOT)?.unwrap_or_default();
    let files = agent.read_each(names.iter().map(|pmu| format!("{ROOT}/{pmu}/cpus")))?;
    Ok(names
        .into_iter()
        .zip(files)
        .filter_map(|(pmu, file)| Some((pmu, cpus_in(&file?)?)))
        .collect())
}

fn names_in(device: &Device, pmu: &str, folder: &str) -> Result<Vec<String>> {
    let mut names = device.agent.list(&format!("{ROOT}/{pmu}/{folder}"))?.unwrap_or_default();
    // `.unit` and `.scale` files describe the event that they are named after.
    names.retain(|name| !name.contains('.'));
    Ok(names)
}

/// The named events of all PMUs. Only their names are filled in.
pub fn aliases(device: &Device) -> Result<Vec<Spec>> {
    let mut specs = Vec::new();
    for pmu in pmus(device)? {
        let names = names_in(device, &pmu, "events")?;
        specs.extend(
            names.iter().map(|name| Spec { name: format!("{pmu}/{name}/"), ..Spec::default() }),
        );
    }
    Ok(specs)
}

/// One part for each PMU that has the event.
pub fn by_alias(device: &Device, name: &str) -> Result<Vec<Spec>> {
    let (pmus, alias) = (pmus(device)?, name.to_lowercase());
    let found =
        device.agent.read_each(pmus.iter().map(|pmu| format!("{ROOT}/{pmu}/events/{alias}")))?;
    let owners = pmus.into_iter().zip(found).filter_map(|(pmu, terms)| terms.map(|_| pmu));
    let mut parts = in_parts(device, &Vec::from_iter(owners), &format!("{alias}/"), name)?;
    // A cluster's PMU names some events as its cores do.
    if parts.iter().any(|part| !part.is_uncore) {
        parts.retain(|part| !part.is_uncore);
        parts[0].continues = false;
    }
    Ok(parts)
}

/// `cpu`, as x86 calls its PMU, stands for those of all cores.
pub fn by_pmu(device: &Device, pmu: &str, terms: &str) -> Result<Vec<Spec>> {
    let mut of_cores = if pmu == "cpu" { pmus(device)? } else { Vec::new() };
    of_cores.retain(|name| ["armv", "ARMv", "cpu_"].iter().any(|start| name.starts_with(start)));
    match of_cores.is_empty() {
        true => Ok(vec![by_terms(device, pmu, terms)?]),
        false => in_parts(device, &of_cores, terms, &format!("cpu/{terms}")),
    }
}

fn in_parts(device: &Device, pmus: &[String], terms: &str, name: &str) -> Result<Vec<Spec>> {
    let part = |(index, pmu): (usize, &String)| {
        let spec = by_terms(device, pmu, terms)?;
        let name = if terms.contains("name=") { spec.name.clone() } else { name.into() };
        Ok(Spec { name, continues: index > 0, ..spec })
    };
    pmus.iter().enumerate().map(part).collect()
}

/// `terms` ends in its closing slash, as in `event=0x11,long/`.
fn by_terms(device: &Device, pmu: &str, terms: &str) -> Result<Spec> {
    let name = format!("{pmu}/{terms}");
    let terms =
        terms.strip_suffix('/').with_context(|| format!("`{name}` lacks its closing slash"))?;
    let read = |file: &str| device.agent.text(&format!("{ROOT}/{pmu}/{file}"));
    let Some(kind) = read("type")?.and_then(|kind| kind.parse().ok()) else {
        bail!("the board has no PMU called `{pmu}`. It has: {}", pmus(device)?.join(", "));
    };
    let mut spec = Spec::new(&name, kind, 0);
    let (cpus, cpumask) = (read("cpus")?, read("cpumask")?);
    spec.is_uncore = cpus.is_none() && cpumask.is_some();
    spec.cpus = cpus.or(cpumask).and_then(|text| cpus_in(text.as_bytes())).unwrap_or_default();
    for term in terms.split(',').map(str::trim).filter(|term| !term.is_empty()) {
        let alias = if term.contains('=') { None } else { read(&format!("events/{term}"))? };
        if alias.is_some()
            && let Some(factor) = read(&format!("events/{term}.scale"))?
            && let Some(factor) = factor.parse().ok().filter(|factor: &f64| factor.is_finite())
        {
            spec.scale = Some((factor, read(&format!("events/{term}.unit"))?.unwrap_or_default()));
        }
        for term in alias.as_deref().unwrap_or(term).split(',') {
            let (key, value) = term.split_once('=').unwrap_or((term, "1"));
            let format = match key {
                "name" => {
                    spec.name = value.into();
                    continue;
                }
                "config" | "config1" | "config2" => Some(format!("{key}:0-63")),
                _ => read(&format!("format/{key}"))?,
            };
            let Some(format) = format else {
                let known = [names_in(device, pmu, "format")?, vec!["config".into()]].concat();
                let nearest = super::nearest(
                    key,
                    known.iter().cloned().chain(names_in(device, pmu, "events")?),
                );
                let hint = nearest
                    .map(|nearest| format!(" Did you mean `{nearest}`?"))
                    .unwrap_or_default();
                bail!(
                    "{pmu} has no event or term `{key}`.{hint} Its terms are: {}",
                    known.join(", ")
                );
            };
            if value == "?" {
                // The alias leaves it open, for a later term to fill in.
                let is_given = terms.split(',').any(|term| term.starts_with(&format!("{key}=")));
                ensure!(is_given, "`{name}` needs a value for `{key}`: add ,{key}=NUMBER");
                continue;
            }
            let number = value
                .strip_prefix("0x")
                .map_or_else(|| value.parse(), |hex| u64::from_str_radix(hex, 16));
            let number = number.map_err(|_| anyhow!("in `{name}`, `{value}` is not a number"))?;
            deposit(&mut spec.attr, &format, number).with_context(|| {
                format!("in `{name}`, {value} does not fit `{key}`, which is {format}")
            })?;
        }
    }
    Ok(spec)
}

/// Spreads `value` over the bits that `format` names, as in `config:0-7,32-35`.
fn deposit(attr: &mut Attr, format: &str, mut value: u64) -> Option<()> {
    let (field, ranges) = format.split_once(':')?;
    let field = match field {
        "config" => &mut attr.config,
        "config1" => &mut attr.config1,
        "config2" => &mut attr.config2,
        _ => return None,
    };
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for bit in first.parse::<u32>().ok()?..=last.parse().ok()? {
            *field = *field & !1u64.checked_shl(bit)? | (value & 1) << bit;
            value >>= 1;
        }
    }
    (value == 0).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_spread_over_its_ranges_and_must_fit_them() {
        let mut attr = Attr::default();
        assert_eq!(deposit(&mut attr, "config1:0-3,8-11", 0xab), Some(()));
        assert_eq!(attr.config1, 0xa0b);
        assert_eq!(deposit(&mut attr, "config:0-7", 0x100), None);
        assert_eq!(deposit(&mut attr, "config:0-99", 1), None);
    }
}
