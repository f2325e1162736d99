//! What a DWARF type means for passing a value, and for showing it.

use std::collections::BTreeMap;

use gimli::constants as dw;
use rustc_hash::FxHashMap;
use stackwire_profile::signature::{Kind, Value, low_bytes};

use super::locations::constant;
use crate::symbols::dies::{Die, DieId};

const MAX_DEPTH: u32 = 48;
/// Each signature stores its own copy. The others show as numbers.
const MAX_ENUMERATORS: usize = 512;

/// What a calling convention needs to know of a type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub size: u32,
    pub align: u32,
    pub is_composite: bool,
    /// Set if it holds only floats, or only vectors, of one size.
    pub element: Option<Element>,
    /// C++ passes the address of an object that cannot be copied bit by bit.
    pub by_reference: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Element {
    pub size: u32,
    pub is_vector: bool,
}

impl Shape {
    pub fn integer(size: u32) -> Self {
        Self { size, align: size.max(1), is_composite: false, element: None, by_reference: false }
    }

    pub fn float(size: u32) -> Self {
        Self { element: Some(Element { size, is_vector: false }), ..Self::integer(size) }
    }

    /// The size and number of its elements, if it may go in floating-point registers.
    pub fn floats(&self) -> Option<(u32, u32)> {
        let size = self.element.filter(|_| !self.by_reference)?.size;
        Some((size, self.size.checked_div(size)?)).filter(|it| (1..=4).contains(&it.1))
    }
}

pub struct Types {
    word: u32,
    shapes: FxHashMap<DieId, Option<Shape>>,
}

/// The type that `owner` has, without typedefs and qualifiers.
pub fn bare_type<'a>(owner: &Die<'a>) -> Option<Die<'a>> {
    aliases(owner).last().filter(|it| !is_alias(it))
}

/// Whether `owner` has no type, or another name for `void`.
pub fn is_void(owner: &Die) -> bool {
    let last = aliases(owner).last();
    last.map_or(!owner.has(dw::DW_AT_type), |it| is_alias(&it) && !it.has(dw::DW_AT_type))
}

fn aliases<'a>(owner: &Die<'a>) -> impl Iterator<Item = Die<'a>> {
    let next = |it: &Die<'a>| match is_alias(it) {
        true => it.follow(dw::DW_AT_type),
        false => it.follow(dw::DW_AT_signature),
    };
    std::iter::successors(owner.follow(dw::DW_AT_type), next).take(MAX_DEPTH as usize)
}

fn is_alias(die: &Die) -> bool {
    matches!(
        die.tag(),
        dw::DW_TAG_typedef
            | dw::DW_TAG_const_type
            | dw::DW_TAG_volatile_type
            | dw::DW_TAG_restrict_type
            | dw::DW_TAG_atomic_type
    )
}

fn is_pointer(die: &Die) -> bool {
    // The only unspecified type in C++ is that of `nullptr`.
    is_reference(die) || matches!(die.tag(), dw::DW_TAG_pointer_type | dw::DW_TAG_unspecified_type)
}

fn is_reference(die: &Die) -> bool {
    matches!(die.tag(), dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type)
}

fn size_of(die: &Die) -> Option<u32> {
    // The limit keeps sums of sizes from overflowing.
    die.number(dw::DW_AT_byte_size).filter(|&size| size < 1 << 24).map(|size| size as u32)
}

fn encoding(die: &Die) -> Option<dw::DwAte> {
    Some(dw::DwAte(die.number(dw::DW_AT_encoding)?.try_into().ok()?))
}

/// Of one dimension of an array.
pub fn length(range: &Die) -> Option<u64> {
    range.number(dw::DW_AT_count).or_else(|| range.number(dw::DW_AT_upper_bound)?.checked_add(1))
}

impl Types {
    pub fn new(word: u32) -> Self {
        Self { word, shapes: FxHashMap::default() }
    }

    /// How to show the type that `owner` has. None if the DWARF is damaged.
    pub fn value(&self, owner: &Die) -> Option<Value> {
        let die = bare_type(owner)?;
        if is_pointer(&die) {
            return Some(Value { kind: Kind::Pointer, size: self.word as u8, ..Value::default() });
        }
        let opaque = Value { kind: Kind::Opaque, ..Value::default() };
        let Some(size @ 1..=8) = size_of(&die) else { return Some(opaque) };
        let (size, is_enum) = (size as u8, die.tag() == dw::DW_TAG_enumeration_type);
        let underlying = || encoding(&bare_type(&die).filter(|_| is_enum)?);
        let kind = match encoding(&die).or_else(underlying) {
            // `uint8_t` is a character type too, but it holds numbers.
            _ if size == 1 && die.name().as_deref() == Some("char") => Kind::Char,
            Some(dw::DW_ATE_signed | dw::DW_ATE_signed_char) => Kind::Signed,
            Some(dw::DW_ATE_unsigned | dw::DW_ATE_unsigned_char | dw::DW_ATE_UTF) => Kind::Unsigned,
            Some(dw::DW_ATE_boolean) => Kind::Bool,
            Some(dw::DW_ATE_float) if size >= 4 => Kind::Float,
            None if is_enum => Kind::Signed,
            _ => return Some(opaque),
        };
        let mut enumerators = BTreeMap::new();
        for child in die.children()?.iter().take(MAX_ENUMERATORS) {
            if let Some((bits, name)) = constant(child).zip(child.name()) {
                enumerators.entry(low_bytes(bits, size)).or_insert(name);
            }
        }
        Some(Value { kind, size, enumerators, ..Value::default() })
    }

    /// Of the type that `owner` has. None unless it is certain how that is passed.
    pub fn shape(&mut self, owner: &Die) -> Option<Shape> {
        self.shape_within(owner, 0).filter(|it| it.size > 0 || it.by_reference)
    }

    fn shape_within(&mut self, owner: &Die, depth: u32) -> Option<Shape> {
        let die = bare_type(owner).filter(|_| depth < MAX_DEPTH)?;
        let shape = match self.shapes.get(&die.id()) {
            Some(known) => *known,
            None => {
                // A damaged type that contains itself finds this.
                self.shapes.insert(die.id(), None);
                let shape = self.measure(&die, depth + 1);
                self.shapes.insert(die.id(), shape);
                shape
            }
        };
        // Compilers pad atomic structs differently.
        let is_atomic = || aliases(owner).any(|it| it.tag() == dw::DW_TAG_atomic_type);
        shape.filter(|it| !(it.is_composite && is_atomic()))
    }

    fn measure(&mut self, die: &Die, depth: u32) -> Option<Shape> {
        let pair = |half: Shape| Shape { size: 2 * half.size, is_composite: true, ..half };
        match die.tag() {
            _ if is_pointer(die) => Some(Shape::integer(self.word)),
            dw::DW_TAG_ptr_to_member_type => {
                let is_method = bare_type(die)?.tag() == dw::DW_TAG_subroutine_type;
                let word = Shape::integer(self.word);
                Some(if is_method { pair(word) } else { word })
            }
            dw::DW_TAG_base_type | dw::DW_TAG_enumeration_type => {
                match (encoding(die), size_of(die).filter(|it| it.is_power_of_two())?) {
                    (Some(dw::DW_ATE_float), size) => (size >= 4).then(|| Shape::float(size)),
                    (Some(dw::DW_ATE_complex_float), size) => {
                        (size >= 8).then(|| pair(Shape::float(size / 2)))
                    }
                    (Some(other), _) if other > dw::DW_ATE_UTF => None,
                    (_, size) => Some(Shape::integer(size)),
                }
            }
            dw::DW_TAG_array_type => self.array(die, depth),
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type => {
                self.record(die, depth)
            }
            _ => None,
        }
    }

    fn array(&mut self, die: &Die, depth: u32) -> Option<Shape> {
        let item = self.shape_within(die, depth)?;
        let mut lengths = die.children()?.into_iter().map(|it| length(&it).unwrap_or(0));
        let size = lengths.try_fold(u64::from(item.size), u64::checked_mul)?.try_into().ok()?;
        if !die.has(dw::DW_AT_GNU_vector) {
            return Some(Shape { size, is_composite: true, ..item });
        }
        let size = size_of(die).unwrap_or(size);
        let (element, align) = (Some(Element { size, is_vector: true }), size.min(2 * self.word));
        matches!(size, 8 | 16).then_some(Shape { element, align, ..Shape::integer(size) })
    }

    fn record(&mut self, die: &Die, depth: u32) -> Option<Shape> {
        let by_reference = Shape { by_reference: true, ..Shape::integer(self.word) };
        let stated = die.number(dw::DW_AT_calling_convention);
        let children = die.children()?;
        if stated == Some(dw::DW_CC_pass_by_reference.0.into())
            || (stated.is_none() && children.iter().any(forbids_bitwise_copy))
        {
            return Some(by_reference);
        }
        let is_field = |it: &&Die| {
            matches!(it.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance)
                && !it.has(dw::DW_AT_declaration)
        };
        let fields = children.iter().filter(is_field);
        let fields = Vec::from_iter(fields.map(|it| (it, self.shape_within(it, depth))));
        if fields.iter().any(|(_, shape)| shape.is_some_and(|it| it.by_reference)) {
            return stated.is_none().then_some(by_reference);
        }
        if stated.is_none() && children.iter().any(|it| may_forbid_bitwise_copy(die, it)) {
            return None;
        }
        let fields: Vec<_> =
            fields.into_iter().map(|it| Some((it.0, it.1?))).collect::<Option<_>>()?;
        self.lay_out(die, &fields)
    }

    fn lay_out(&self, die: &Die, fields: &[(&Die, Shape)]) -> Option<Shape> {
        let size = size_of(die).filter(|_| !die.has(dw::DW_AT_declaration))?;
        let align = fields.iter().map(|it| it.1.align).max().unwrap_or(1);
        let is_packed = !size.is_multiple_of(align)
            || fields.iter().any(|(field, shape)| {
                let offset = field.number(dw::DW_AT_data_member_location).unwrap_or(0);
                !offset.is_multiple_of(shape.align.into())
            });
        let owners = fields.iter().map(|it| it.0).chain([die]);
        let asked = owners.filter_map(|it| it.number(dw::DW_AT_alignment)).max().unwrap_or(0);
        // Only an alignment of two words moves an argument, and attributes make that uncertain.
        let moves =
            if align >= 2 * self.word { is_packed } else { asked >= (2 * self.word).into() };
        let filled = Vec::from_iter(fields.iter().map(|it| it.1).filter(|it| it.size > 0));
        let first = filled.first().and_then(|it| it.element);
        let element = first.filter(|_| filled.iter().all(|it| it.element == first));
        // Compilers differ on whether an empty field keeps floats out of their registers.
        if moves || (element.is_some() && filled.len() < fields.len()) {
            return None;
        }
        let sizes = filled.iter().map(|it| u64::from(it.size));
        let used = if die.tag() == dw::DW_TAG_union_type { sizes.max() } else { Some(sizes.sum()) };
        let element = element.filter(|_| used == Some(size.into()));
        let size = if filled.is_empty() && size <= 1 { 0 } else { size };
        Some(Shape { size, align, is_composite: true, element, by_reference: false })
    }
}

/// GCC does not say how a class is passed, so its members must tell.
fn forbids_bitwise_copy(member: &Die) -> bool {
    let is_own_destructor = || {
        member.name().is_some_and(|name| name.starts_with('~'))
            && ![dw::DW_AT_artificial, dw::DW_AT_deleted].iter().any(|&it| member.has(it))
            && member.number(dw::DW_AT_defaulted) != Some(dw::DW_DEFAULTED_in_class.0.into())
    };
    member.number(dw::DW_AT_virtuality).is_some_and(|it| it != 0) || is_own_destructor()
}

/// Whether it looks like a constructor that copies or moves, and is not the default one.
fn may_forbid_bitwise_copy(class: &Die, member: &Die) -> bool {
    let stem = |die: &Die| Some(die.name()?.split('<').next()?.to_owned());
    let takes_its_class = |parameter: &Die| {
        let target = bare_type(parameter).filter(is_reference).and_then(|it| bare_type(&it));
        target.is_some_and(|it| stem(&it) == stem(class))
    };
    member.tag() == dw::DW_TAG_subprogram
        && stem(member) == stem(class)
        && member.number(dw::DW_AT_defaulted) != Some(dw::DW_DEFAULTED_in_class.0.into())
        && member.children().is_none_or(|it| it.iter().any(takes_its_class))
}
