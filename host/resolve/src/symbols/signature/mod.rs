//! Where a function's arguments and result are, from DWARF.
//!
//! There are two sources. The calling convention covers every argument, but a compiler may
//! ignore it for a local function. DWARF's locations follow what the compiler did, but have
//! gaps, and without optimization they hold only after the prologue. So the convention is used
//! where it must hold and no location contradicts it. Otherwise only locations are.

mod conventions;
mod function;
mod locations;
mod prologue;
#[cfg(test)]
mod tests;
mod type_names;
mod types;

use gimli::constants as dw;
use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use stackwire_profile::signature::{Kind, Place, Signature, Value, Word};
use stackwire_stream::Arch;

use self::conventions::Convention;
use self::function::{Function, Linkage, Parameter};
use self::locations::{Location, Locator};
use self::types::{Shape, Types};
use super::dies::Die;
use super::{Entry, Found};

impl Found {
    /// One for each entry. A function that no DWARF describes shows its first registers.
    pub fn signatures(&self, entries: &[&Entry]) -> Vec<Signature> {
        let arch = self.arch().unwrap_or(Arch::Arm);
        let described = self.described(arch, entries).unwrap_or_default();
        let signature = |entry: &&Entry| described.get(&entry.address).cloned();
        entries
            .iter()
            .map(|it| signature(it).unwrap_or_else(|| Signature::of_registers(arch)))
            .collect()
    }

    fn described(&self, arch: Arch, entries: &[&Entry]) -> Option<FxHashMap<u64, Signature>> {
        let (convention, dies) = (self.convention(arch)?, self.dies()?);
        let wanted = FxHashMap::from_iter(entries.iter().map(|it| (it.address, &it.symbol)));
        let (linkages, mut types) = (self.linkages(&wanted), Types::new(convention.word()));
        let image = self.image.as_ref().and_then(|it| it.parse().ok());
        let mut signatures = FxHashMap::default();
        // A damaged unit costs only its own functions.
        let _ = dies.each(dw::DW_TAG_subprogram, |die| {
            // A linker may fold several functions into one address.
            if let Some(address) = start_of(&die)
                && let Some(&symbol) = wanted.get(&address)
                && (!signatures.contains_key(&address) || die.symbol().as_ref() == Some(symbol))
                && let Some(function) =
                    linkages.get(&address).and_then(|it| Function::read(&die, it))
            {
                let locator = Locator {
                    convention: variant(convention, &function),
                    entry: address,
                    base_is_entry_sp: function.is_gcc && locations::base_is_entry_sp(&die),
                    is_tracked: function.is_tracked,
                };
                let may_omit = arch == Arch::Aarch64 && !function.is_gcc && !function.is_tracked;
                let saved = may_omit
                    .then(|| image.as_ref().map_or(0, |it| prologue::saved_registers(it, address)));
                signatures.insert(address, describe(&function, &locator, saved, &mut types));
            }
        });
        Some(signatures)
    }

    fn convention(&self, arch: Arch) -> Option<Convention> {
        const FLAGS_OFFSET: usize = 36;
        const SOFT: u32 = 0x200;
        const HARD: u32 = 0x400;
        let flags = self.richest()?.bytes.get(FLAGS_OFFSET..)?.first_chunk()?;
        match (arch, u32::from_le_bytes(*flags) & (SOFT | HARD)) {
            (Arch::Arm, SOFT) => Some(Convention::ArmBase),
            (Arch::Arm, HARD) => Some(Convention::ArmVfp),
            (Arch::Arm, _) => Some(Convention::ArmEither),
            (Arch::Aarch64, _) => Some(Convention::Aarch64),
            (Arch::X86_64, _) => None,
        }
    }

    fn linkages(&self, wanted: &FxHashMap<u64, &String>) -> FxHashMap<u64, Linkage> {
        let mut linkages = FxHashMap::<u64, Linkage>::default();
        for file in [&self.debug, &self.image].into_iter().flatten().flat_map(|it| it.parse()) {
            for symbol in file.symbols().chain(file.dynamic_symbols()) {
                let address = symbol.address() & !1;
                if symbol.kind() == SymbolKind::Text && wanted.contains_key(&address) {
                    let linkage = linkages.entry(address).or_default();
                    let name = symbol.name().unwrap_or_default().split('@').next();
                    let words = name.unwrap_or_default().split('.').skip(1);
                    linkage
                        .suffixes
                        .extend(words.filter(|it| it.parse::<u64>().is_err()).map(String::from));
                    linkage.is_global |= symbol.is_global();
                }
            }
        }
        linkages
    }
}

/// Of a function in several parts, the first range is the one that is called.
fn start_of(function: &Die) -> Option<u64> {
    let start = match function.value(dw::DW_AT_low_pc) {
        Some(low) => function.unit().attr_address(low).ok()??,
        None => function.unit().die_ranges(&function.entry).ok()?.next().ok()??.begin,
    };
    Some(start & !1)
}

fn variant(of_file: Convention, function: &Function) -> Convention {
    match of_file {
        Convention::Aarch64 => of_file,
        _ if function.is_variadic => Convention::ArmBase,
        Convention::ArmBase if function.may_use_vfp => Convention::ArmEither,
        _ => of_file,
    }
}

struct Argument {
    value: Value,
    shape: Option<Shape>,
    location: Location,
}

fn typed(owner: &Die, function: &Function, types: &Types) -> Value {
    let type_name = type_names::type_name(owner, function.is_c);
    Value { type_name, ..types.value(owner).unwrap_or_default() }
}

fn shape(owner: &Die, function: &Function, locator: &Locator, types: &mut Types) -> Option<Shape> {
    // Without NEON, clang passes a vector as separate numbers.
    let knows_vectors = function.is_gcc || locator.convention == Convention::Aarch64;
    types.shape(owner).filter(|it| knows_vectors || !it.element.is_some_and(|it| it.is_vector))
}

fn argument(of: &Parameter, function: &Function, locator: &Locator, types: &mut Types) -> Argument {
    let mut value = Value { name: of.declared.name(), ..typed(&of.declared, function, types) };
    let located = of.concrete.as_ref().map(|it| locator.locate(it, value.size.into()));
    let (mut shape, mut location) =
        (shape(&of.declared, function, locator, types), located.unwrap_or(Location::Nowhere));
    if function.promotes_floats && (value.kind, value.size) == (Kind::Float, 4) {
        // The location is that of the float which the function makes of it.
        (value.size, shape, location) = (8, Some(Shape::float(8)), Location::Elsewhere);
    }
    Argument { value, shape, location }
}

/// `saved` has the registers that the prologue saves, if the DWARF may have left out a parameter.
fn describe(
    function: &Function,
    locator: &Locator,
    saved: Option<u8>,
    types: &mut Types,
) -> Signature {
    let convention = locator.convention;
    let arguments = function.parameters.iter().map(|it| argument(it, function, locator, types));
    let arguments = Vec::from_iter(arguments);
    let result = function.result.as_ref().filter(|it| !types::is_void(it));
    let result_shape = result.map(|it| shape(it, function, locator, types));

    let hidden_pointer = result_shape.map_or(Some(false), |it| convention.has_hidden_pointer(it));
    let shapes = Vec::from_iter(arguments.iter().map(|it| it.shape));
    let mut assigned = (hidden_pointer.filter(|_| function.keeps_arguments))
        .map_or(Vec::new(), |hidden| convention.assign(hidden, &shapes));
    let is_contradicted = (arguments.iter().zip(&assigned))
        .any(|(it, words)| matches!(&it.location, Location::Words(located) if located != words));
    if is_contradicted {
        assigned.clear();
    }
    if let Some(saved) = saved {
        assigned.truncate(confirmed(&function.parameters, &assigned, saved));
    }

    let mut signature = Signature {
        word_size: convention.word() as u8,
        variadic: function.is_variadic,
        ..Signature::default()
    };
    for (index, Argument { value, location, .. }) in arguments.iter().enumerate() {
        let place = match (assigned.get(index), location) {
            _ if value.size == 0 => Place::Unknown,
            (Some(words), _) if is_passed(function, words, location) => add(&mut signature, words),
            (None, Location::Words(words)) if !is_shared(words, &arguments) => {
                add(&mut signature, words)
            }
            // Where all arguments are passed, a constant is what the function assigns.
            (None, Location::Constant(bits)) if !function.keeps_arguments => Place::Constant(*bits),
            _ => Place::Unknown,
        };
        signature.parameters.push(Value { place, ..value.clone() });
    }

    signature.result = result.map(|it| typed(it, function, types));
    if let (Some(value), Some(shape)) = (&mut signature.result, result_shape.flatten())
        && function.keeps_result
        && value.size > 0
        && let Some(is_float) = convention.uses_floats(&shape)
        && !(is_float && is_contradicted)
    {
        value.place = Place::Words((0..value.size.div_ceil(signature.word_size)).collect());
        signature.returns_float = is_float;
    }
    signature
}

/// How many of the first arguments are surely not behind one that the DWARF has left out.
fn confirmed(parameters: &[Parameter], assigned: &[Vec<Word>], saved: u8) -> usize {
    let mut next = 0;
    let is_confirmed = |(parameter, words): &(&Parameter, &Vec<Word>)| {
        // An argument that is passed by address may be used from its register.
        let base = parameter.concrete.as_ref().and_then(locations::base_register);
        words.iter().all(|word| match *word {
            Word::Register(number) => {
                next = number + 1;
                saved >> number & 1 == 1 || base == Some(number.into())
            }
            Word::Float(_) => true,
            // Nothing shows a gap on the stack, but one needs the registers to be used up.
            Word::Stack(_) => next < 7,
        })
    };
    parameters.iter().zip(assigned).take_while(is_confirmed).count()
}

/// LLVM lets callers leave junk in the place of an argument that the function does not read.
fn is_passed(function: &Function, words: &[Word], location: &Location) -> bool {
    let is_read = match location {
        Location::Nowhere | Location::Constant(_) => false,
        Location::Later => matches!(words, [Word::Stack(_), ..]),
        _ => true,
    };
    is_read || function.is_gcc || !function.is_optimized
}

/// If two parameters are in one register, one has been assigned the other, and DWARF hides which.
fn is_shared(words: &[Word], arguments: &[Argument]) -> bool {
    let overlaps = |it: &&Argument| matches!(&it.location, Location::Words(other) if other.iter().any(|it| words.contains(it)));
    arguments.iter().filter(overlaps).count() > 1
}

fn add(signature: &mut Signature, words: &[Word]) -> Place {
    let (before, all) = (signature.words.len(), &mut signature.words);
    let indexes = Vec::from_iter(words.iter().map(|word| {
        all.iter().position(|it| it == word).unwrap_or_else(|| {
            all.push(*word);
            all.len() - 1
        }) as u8
    }));
    if all.len() > Signature::MAX_WORDS {
        all.truncate(before);
        return Place::Unknown;
    }
    Place::Words(indexes)
}
