//! Where a function's arguments and result are, and how to show them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use stackwire_stream::Arch;

/// A machine word (4 bytes on arm, 8 on aarch64) that a probe copies at a function's entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Word {
    /// The argument registers count from 0.
    Register(u8),
    /// s0 to s15 on arm, and d0 to d7 on aarch64.
    Float(u8),
    /// So many bytes above the entry's stack pointer.
    Stack(u32),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Signature {
    /// No duplicates, and at most [`Self::MAX_WORDS`].
    pub words: Vec<Word>,
    /// The result is in s0 and s1 (arm) or d0 and d1, and not in r0 and r1 or x0 and x1.
    #[serde(skip_serializing_if = "is_default")]
    pub returns_float: bool,
    pub word_size: u8,
    pub parameters: Vec<Value>,
    /// None for void.
    #[serde(skip_serializing_if = "is_default")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub variadic: bool,
}

/// A parameter or a result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Value {
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub type_name: Option<String>,
    pub kind: Kind,
    /// In bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub size: u8,
    #[serde(skip_serializing_if = "is_default")]
    pub place: Place,
    /// By their bits, cut to `size`.
    #[serde(skip_serializing_if = "is_default")]
    pub enumerators: BTreeMap<u64, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A register's bits, when there is no DWARF.
    #[default]
    Untyped,
    Signed,
    Unsigned,
    Bool,
    Char,
    Pointer,
    Float,
    /// A struct, or something else whose contents are not shown.
    Opaque,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    #[default]
    Unknown,
    /// Indexes into the signature's words, or into the result's two. The low half is first.
    Words(Vec<u8>),
    /// The compiler has built these bits into the function.
    Constant(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shown {
    pub name: Option<String>,
    pub type_name: Option<String>,
    pub text: String,
    pub json: Json,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Signature {
    pub const MAX_WORDS: usize = 24;

    /// For a function without DWARF: the first four argument registers and the result's, as numbers.
    pub fn of_registers(arch: Arch) -> Self {
        let size = if arch == Arch::Arm { 4 } else { 8 };
        let number = |index| Value { size, place: Place::Words(vec![index]), ..Value::default() };
        Self {
            words: (0..4).map(Word::Register).collect(),
            word_size: size,
            parameters: (0..4).map(number).collect(),
            result: Some(number(0)),
            ..Self::default()
        }
    }

    /// `words` holds the values of `self.words`, in order.
    pub fn arguments(&self, words: &[u64]) -> Vec<Shown> {
        self.parameters.iter().map(|it| it.show(words, self.word_size)).collect()
    }

    /// None for void.
    pub fn result(&self, words: [u64; 2]) -> Option<Shown> {
        Some(self.result.as_ref()?.show(&words, self.word_size))
    }

    pub fn is_variadic(&self) -> bool {
        self.variadic
    }
}

/// The low `size` bytes. A caller may leave anything in the rest of a register.
pub fn low_bytes(bits: u64, size: u8) -> u64 {
    if size < 8 { bits & ((1 << (8 * size)) - 1) } else { bits }
}

impl Value {
    fn show(&self, words: &[u64], word_size: u8) -> Shown {
        let known = match self.kind {
            Kind::Opaque => Some(("{...}".into(), Json::Null)),
            _ => self.bits(words, word_size).and_then(|bits| self.spell(bits)),
        };
        let (text, json) = known.unwrap_or(("?".into(), Json::Null));
        Shown { name: self.name.clone(), type_name: self.type_name.clone(), text, json }
    }

    fn bits(&self, words: &[u64], word_size: u8) -> Option<u64> {
        (1..=8).contains(&self.size).then_some(())?;
        let word = |index: u8| Some(low_bytes(*words.get(usize::from(index))?, word_size));
        let bits = match &self.place {
            Place::Unknown => return None,
            Place::Constant(bits) => *bits,
            Place::Words(indexes) => match indexes[..] {
                [only] if self.size <= word_size => word(only)?,
                [low, high] if word_size == 4 => word(low)? | word(high)? << 32,
                _ => return None,
            },
        };
        Some(low_bytes(bits, self.size))
    }

    fn spell(&self, bits: u64) -> Option<(String, Json)> {
        /// Anything larger is more likely an address or a mask than a count.
        const SMALL: u64 = 0xffff;
        let unused = 64 - 8 * self.size;
        let signed = (bits << unused) as i64 >> unused;
        let (text, json) = match (self.kind, self.size) {
            (Kind::Untyped, _) if signed.unsigned_abs() > SMALL => {
                (format!("{bits:#x}"), bits.into())
            }
            (Kind::Untyped | Kind::Signed, _) => (signed.to_string(), signed.into()),
            (Kind::Bool, _) if bits <= 1 => ((bits == 1).to_string(), (bits == 1).into()),
            (Kind::Unsigned | Kind::Bool, _) => (bits.to_string(), bits.into()),
            (Kind::Char, 1) => (format!("'{}'", (bits as u8).escape_ascii()), bits.into()),
            (Kind::Pointer, _) if bits == 0 => ("NULL".into(), "0x0".into()),
            (Kind::Pointer, _) => (format!("{bits:#x}"), format!("{bits:#x}").into()),
            (Kind::Float, 4) => float(format!("{:?}", f32::from_bits(bits as u32))),
            (Kind::Float, 8) => float(format!("{:?}", f64::from_bits(bits))),
            _ => return None,
        };
        Some((self.enumerators.get(&bits).cloned().unwrap_or(text), json))
    }
}

/// The number comes from the text, because 0.1 as a float widens to 0.10000000149011612.
fn float(text: String) -> (String, Json) {
    let number = text.parse().ok().and_then(serde_json::Number::from_f64);
    let json = number.map_or_else(|| text.as_str().into(), Json::Number);
    (text, json)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shown(kind: Kind, size: u8, word: u64) -> String {
        let value = Value { kind, size, place: Place::Words(vec![0]), ..Value::default() };
        let Shown { text, json, .. } = value.show(&[word], 8);
        format!("{text} {json}")
    }

    #[test]
    fn junk_above_a_value_is_ignored() {
        assert_eq!(shown(Kind::Signed, 2, 0x1234_fffe), "-2 -2");
        assert_eq!(shown(Kind::Unsigned, 1, 0x1234_fffe), "254 254");
        assert_eq!(shown(Kind::Bool, 1, 0x100), "false false");
        assert_eq!(shown(Kind::Char, 1, 0x10a), r"'\n' 10");
        assert_eq!(shown(Kind::Pointer, 4, 1 << 32), r#"NULL "0x0""#);
    }

    #[test]
    fn floats_are_short_and_always_valid_json() {
        assert_eq!(shown(Kind::Float, 4, 0.1f32.to_bits().into()), "0.1 0.1");
        assert_eq!(shown(Kind::Float, 8, f64::NAN.to_bits()), r#"NaN "NaN""#);
        assert_eq!(shown(Kind::Float, 8, f64::NEG_INFINITY.to_bits()), r#"-inf "-inf""#);
    }

    #[test]
    fn bare_registers_are_decimal_when_small_and_unknown_when_missing() {
        let shown = Signature::of_registers(Arch::Arm).arguments(&[7, 0xffff_ffff, 0xbeef_0000]);
        assert_eq!(Vec::from_iter(shown.iter().map(|it| &it.text)), ["7", "-1", "0xbeef0000", "?"]);
    }

    #[test]
    fn a_signature_survives_json() {
        let mut signature = Signature::of_registers(Arch::Aarch64);
        signature.parameters[0].enumerators.insert(u64::MAX, "NONE".into());
        let json = serde_json::to_string(&signature).unwrap();
        assert_eq!(serde_json::from_str::<Signature>(&json).unwrap(), signature);
    }

    proptest! {
        #[test]
        fn a_damaged_signature_never_panics(
            size in 0..40u8,
            word_size in 0..40u8,
            indexes in prop::collection::vec(0..4u8, 0..4),
            words in prop::collection::vec(any::<u64>(), 0..4),
        ) {
            for kind in [Kind::Untyped, Kind::Signed, Kind::Char, Kind::Float] {
                let place = Place::Words(indexes.clone());
                Value { kind, size, place, ..Value::default() }.show(&words, word_size);
            }
        }
    }
}
