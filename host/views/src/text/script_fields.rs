//! `script -F`: which parts of a sample to print, by perf's names for them.

const NAMES: [(&str, Field); 12] = [
    ("comm", Field::Comm),
    ("pid", Field::Pid),
    ("tid", Field::Tid),
    ("cpu", Field::Cpu),
    ("time", Field::Time),
    ("period", Field::Period),
    ("event", Field::Event),
    ("trace", Field::Trace),
    ("ip", Field::Ip),
    ("sym", Field::Sym),
    ("dso", Field::Dso),
    ("srcline", Field::Srcline),
];

#[derive(Clone, Copy)]
pub enum Field {
    Comm,
    Pid,
    Tid,
    Cpu,
    Time,
    Period,
    Event,
    Trace,
    Ip,
    Sym,
    Dso,
    Srcline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldSet([bool; NAMES.len()]);

impl FieldSet {
    pub const ALL: Self = Self([true; NAMES.len()]);

    pub fn has(self, field: Field) -> bool {
        self.0[field as usize]
    }

    pub fn has_frames(self) -> bool {
        [Field::Ip, Field::Sym, Field::Dso, Field::Srcline].into_iter().any(|it| self.has(it))
    }
}

/// A list of fields, or of changes to the usual ones, as in `-period`.
impl std::str::FromStr for FieldSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut set = Self([text.starts_with(['+', '-']); NAMES.len()]);
        for word in text.split(',') {
            let name = word.trim_start_matches(['+', '-']);
            let Some(&(_, field)) = NAMES.iter().find(|known| known.0 == name) else {
                let names = NAMES.map(|known| known.0).join(", ");
                return Err(format!("there is no field `{name}`. There are: {names}"));
            };
            set.0[field as usize] = !word.starts_with('-');
        }
        Ok(set)
    }
}
