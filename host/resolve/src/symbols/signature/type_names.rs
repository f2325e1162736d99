//! Types, spelled as in C.

use gimli::constants as dw;

use crate::symbols::dies::Die;

/// A function type refers to many others, so a limit on depth alone would not bound the work.
const MAX_STEPS: u32 = 64;

/// The name of the type that `owner` has. None if the DWARF is damaged.
pub fn type_name(owner: &Die, is_c: bool) -> Option<String> {
    Speller { is_c, steps_left: MAX_STEPS }.spell(owner, String::new())
}

struct Speller {
    /// Only C says `struct` before a name.
    is_c: bool,
    steps_left: u32,
}

fn join(left: &str, right: &str) -> String {
    format!("{left} {right}").trim_end().into()
}

impl Speller {
    /// C declares from the inside out. `inner` is what has been spelled so far.
    fn spell(&mut self, owner: &Die, inner: String) -> Option<String> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        if !owner.has(dw::DW_AT_type) {
            return Some(join("void", &inner));
        }
        let die = owner.follow(dw::DW_AT_type)?;
        let die = die.follow(dw::DW_AT_signature).unwrap_or(die);
        let bound =
            || if inner.starts_with(['*', '&']) { format!("({inner})") } else { inner.clone() };
        let keyword = match die.tag() {
            dw::DW_TAG_structure_type => "struct",
            dw::DW_TAG_class_type => "class",
            dw::DW_TAG_union_type => "union",
            dw::DW_TAG_enumeration_type => "enum",
            _ => "",
        };
        match (die.tag(), die.name()) {
            (_, Some(name)) if self.is_c && !keyword.is_empty() => {
                Some(join(&join(keyword, &name), &inner))
            }
            (_, Some(name)) => Some(join(usual(&name), &inner)),
            _ if !keyword.is_empty() => Some(join(&join(keyword, "{...}"), &inner)),
            (dw::DW_TAG_pointer_type, _) => self.spell(&die, format!("*{inner}")),
            (dw::DW_TAG_reference_type, _) => self.spell(&die, format!("&{inner}")),
            (dw::DW_TAG_rvalue_reference_type, _) => self.spell(&die, format!("&&{inner}")),
            (dw::DW_TAG_const_type, _) => self.qualify(&die, "const", inner),
            (dw::DW_TAG_volatile_type, _) => self.qualify(&die, "volatile", inner),
            (dw::DW_TAG_atomic_type, _) => self.qualify(&die, "_Atomic", inner),
            (dw::DW_TAG_restrict_type, _) => self.spell(&die, inner),
            (dw::DW_TAG_array_type, _) => {
                let lengths = die.children()?.into_iter().map(|it| super::types::length(&it));
                let lengths = lengths.map(|it| it.map_or("[]".into(), |it| format!("[{it}]")));
                self.spell(&die, bound() + &String::from_iter(lengths))
            }
            (dw::DW_TAG_subroutine_type, _) => {
                let mut list = Vec::new();
                for child in die.children()? {
                    list.push(match child.tag() {
                        dw::DW_TAG_formal_parameter => self.spell(&child, String::new())?,
                        _ => "...".into(),
                    });
                }
                if list.is_empty() && self.is_c {
                    list.push("void".into());
                }
                self.spell(&die, format!("{}({})", bound(), list.join(", ")))
            }
            _ => None,
        }
    }

    fn qualify(&mut self, die: &Die, qualifier: &str, inner: String) -> Option<String> {
        let target = die.follow(dw::DW_AT_type).map(|it| it.tag());
        if target == Some(dw::DW_TAG_pointer_type) {
            self.spell(die, join(qualifier, &inner))
        } else {
            Some(join(qualifier, &self.spell(die, inner)?))
        }
    }
}

/// GCC has its own order of words.
fn usual(name: &str) -> &str {
    match name {
        "short int" => "short",
        "short unsigned int" => "unsigned short",
        "long int" => "long",
        "long unsigned int" => "unsigned long",
        "long long int" => "long long",
        "long long unsigned int" => "unsigned long long",
        _ => name,
    }
}
