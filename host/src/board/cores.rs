//! The kinds of core that a board has. On big.LITTLE, each has a PMU of its own.

/// Arm's own part numbers.
const PARTS: [(u32, &str); 16] = [
    (0xc07, "a7"),
    (0xc0e, "a17"),
    (0xc0f, "a15"),
    (0xd03, "a53"),
    (0xd04, "a35"),
    (0xd05, "a55"),
    (0xd07, "a57"),
    (0xd08, "a72"),
    (0xd09, "a73"),
    (0xd0a, "a75"),
    (0xd0b, "a76"),
    (0xd0d, "a77"),
    (0xd41, "a78"),
    (0xd44, "x1"),
    (0xd46, "a510"),
    (0xd47, "a710"),
];

/// A kind's name, and its CPUs.
pub type CoreKind = (String, Vec<u32>);

/// Empty if all cores are alike. `pmus` are those with a `cpus` file, which came with Linux 4.8.
/// Some device trees describe one PMU for all kinds, or that of one kind only.
pub fn kinds(pmus: &[(String, Vec<u32>)], cpuinfo: &str, present: &[u32]) -> Vec<CoreKind> {
    let of_pmu = |(name, cpus): &CoreKind| {
        let core = name.find("cortex").map_or(&name[..], |at| &name[at..]);
        (core.replace('_', "-"), cpus.clone())
    };
    let mut kinds = if pmus.len() > 1 { pmus.iter().map(of_pmu).collect() } else { parts(cpuinfo) };
    kinds.iter_mut().for_each(|(_, cpus)| cpus.retain(|cpu| present.contains(cpu)));
    kinds.retain(|(_, cpus)| !cpus.is_empty());
    kinds.sort_by_key(|(_, cpus)| cpus[0]);
    if kinds.len() < 2 {
        return Vec::new();
    }
    // `/proc/cpuinfo` leaves out those that are offline.
    let is_unknown = |cpu: &u32| kinds.iter().all(|(_, cpus)| !cpus.contains(cpu));
    let others: Vec<_> = present.iter().copied().filter(is_unknown).collect();
    kinds.extend((!others.is_empty()).then(|| ("other".into(), others)));
    kinds
}

fn parts(cpuinfo: &str) -> Vec<CoreKind> {
    let (mut kinds, mut cpu) = (Vec::<CoreKind>::new(), None);
    for (key, value) in cpuinfo.lines().filter_map(|line| line.split_once(':')) {
        let part = u32::from_str_radix(value.trim().trim_start_matches("0x"), 16);
        match (key.trim(), part) {
            ("processor", _) => cpu = value.trim().parse::<u32>().ok(),
            ("CPU part", Ok(part)) => {
                let known = PARTS.iter().find(|(number, _)| *number == part);
                let name =
                    known.map_or(format!("part-{part:#x}"), |(_, name)| format!("cortex-{name}"));
                match kinds.iter_mut().find(|kind| kind.0 == name) {
                    Some((_, cpus)) => cpus.extend(cpu.take()),
                    None => kinds.push((name, Vec::from_iter(cpu.take()))),
                }
            }
            _ => {}
        }
    }
    kinds
}

/// As in `0,2-3`.
pub fn cpu_list(cpus: &[u32]) -> String {
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    cpus.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn one_pmu_for_both_kinds_leaves_it_to_cpuinfo_which_lacks_offline_cpus() {
        let cpuinfo = "processor\t: 0\nCPU part\t: 0xd03\n\nprocessor\t: 1\nCPU part\t: 0xd03\n\n\
                       processor\t: 4\nCPU part\t: 0xd08\n";
        let found = kinds(&[("armv8_pmuv3".into(), vec![0, 1, 4, 5])], cpuinfo, &[0, 1, 4, 5]);
        let found: Vec<_> = found.iter().map(|(name, cpus)| (&name[..], cpu_list(cpus))).collect();
        let expected = [("cortex-a53", "0-1"), ("cortex-a72", "4"), ("other", "5")];
        assert_eq!(found, expected.map(|(name, cpus)| (name, cpus.to_string())));
        assert_eq!(kinds(&[], &cpuinfo.replace("d08", "d03"), &[0, 1, 4]), []);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

        #[test]
        fn any_cpuinfo_gives_every_cpu_a_kind_or_none(text in "((processor|CPU part|x): (0x)?[0-2d]{0,2}\n){0,12}") {
            let found = kinds(&[], &text, &[0, 1, 2]);
            let has_kind = |cpu| found.iter().any(|(_, cpus)| cpus.contains(&cpu));
            prop_assert!(found.is_empty() || (0..3).all(has_kind));
        }
    }
}
