//! The files in `boards/`.

use crate::{Board, file};
use std::path::Path;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../boards/", $name, ".toml")))),*]
    };
}

const BOARDS: &[(&str, &str)] = files![
    "agilex",
    "arria-10",
    "cyclone-v",
    "imx6",
    "pandaboard-es",
    "pandaboard",
    "raspberry-pi-4",
    "raspberry-pi-zero",
    "stratix-10",
    "versatile-pb",
    "vexpress-a9",
    "virt-a15",
    "virt-aarch64",
    "zynq-7000",
    "zynq-ultrascale",
];

pub(crate) fn all() -> impl Iterator<Item = Board> {
    BOARDS.iter().filter_map(|(name, _)| named(name))
}

pub(crate) fn named(name: &str) -> Option<Board> {
    let (_, text) = BOARDS.iter().find(|(known, _)| *known == name)?;
    Some(file::parse(text, Path::new(name)).expect("a test reads every built-in board"))
}

pub(crate) fn names() -> String {
    let names: Vec<_> = BOARDS.iter().map(|(name, _)| *name).collect();
    names.join(", ")
}

#[derive(Clone, Copy, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Core {
    Generic,
    CortexA9,
    CortexA15,
    CortexA53,
    CortexA72,
}

impl Core {
    pub(crate) fn events(self) -> impl Iterator<Item = (String, u64)> {
        let files: &[(&str, &str)] = match self {
            Self::Generic => files!["cores/arm-common"],
            Self::CortexA9 => files!["cores/cortex-a9"],
            Self::CortexA53 => files!["cores/arm-common", "cores/cortex-a53"],
            Self::CortexA15 | Self::CortexA72 => files!["cores/arm-common", "cores/cortex-a72"],
        };
        files.iter().flat_map(|(_, text)| {
            toml::from_str::<std::collections::BTreeMap<_, _>>(text)
                .expect("a test reads every built-in board")
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_file_in_boards_is_built_in_and_valid() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../boards");
        let entries = std::fs::read_dir(folder).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut files: Vec<_> = names.filter(|name| name.ends_with(".toml")).collect();
        let mut built_in: Vec<_> = super::all().map(|board| board.name + ".toml").collect();
        files.sort();
        built_in.sort();
        assert_eq!(built_in, files);
    }
}
