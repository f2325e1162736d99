//! A function's parameters, and what its compiler may have done to them.

use gimli::constants as dw;

use super::locations::is_in_frame;
use crate::symbols::demangle;
use crate::symbols::dies::Die;

/// What the symbol table says of a function.
#[derive(Default)]
pub struct Linkage {
    /// Code that the compiler has not seen may call it.
    pub is_global: bool,
    /// What follows the dots in a name such as `parse.constprop.0`.
    pub suffixes: Vec<String>,
}

pub struct Parameter<'a> {
    /// It has the name and the type.
    pub declared: Die<'a>,
    /// It has the location in this copy of the function.
    pub concrete: Option<Die<'a>>,
}

pub struct Function<'a> {
    pub parameters: Vec<Parameter<'a>>,
    /// The entry that has the result's type.
    pub result: Option<Die<'a>>,
    pub is_variadic: bool,
    pub is_c: bool,
    /// A K&R definition takes each float as a double.
    pub promotes_floats: bool,
    pub is_gcc: bool,
    pub is_optimized: bool,
    pub is_tracked: bool,
    /// Under softfp, a compiler may pass a local function's floats in VFP registers.
    pub may_use_vfp: bool,
    /// Whether the calling convention must hold for each.
    pub keeps_arguments: bool,
    pub keeps_result: bool,
}

/// With C++ parameter packs spread out, and with the `...` of a variadic function.
fn parameters_of<'a>(function: &Die<'a>) -> Option<Vec<Die<'a>>> {
    let mut parameters = Vec::new();
    for child in function.children()? {
        match child.tag() {
            dw::DW_TAG_formal_parameter | dw::DW_TAG_unspecified_parameters => {
                parameters.push(child)
            }
            dw::DW_TAG_GNU_formal_parameter_pack => parameters.extend(child.children()?),
            _ => {}
        }
    }
    // Go lists results as parameters.
    parameters.retain(|it| !it.has(dw::DW_AT_variable_parameter));
    Some(parameters)
}

/// A copy may reorder its parameters or leave some out, so the original gives the list.
/// The flag is false if the copy has one that the original lacks.
fn paired<'a>(copy: &Die<'a>, original: &Die<'a>) -> Option<(Vec<Parameter<'a>>, bool)> {
    let is_named = |it: &Die| it.tag() == dw::DW_TAG_formal_parameter;
    let own = parameters_of(copy)?.into_iter().filter(is_named);
    let own: Vec<_> = own.map(|it| Some((it.original()?.id(), it))).collect::<Option<_>>()?;
    let pair = |declared: Die<'a>| {
        let concrete = own.iter().find(|it| it.0 == declared.id()).map(|it| it.1.clone());
        // GCC declares these for all variants of a constructor, though only some take them.
        let is_optional = matches!(declared.name().as_deref(), Some("__in_chrg" | "__vtt_parm"));
        (concrete.is_some() || !is_optional).then_some(Parameter { declared, concrete })
    };
    let all =
        Vec::from_iter(parameters_of(original)?.into_iter().filter(is_named).filter_map(pair));
    let is_whole = own.iter().all(|(id, _)| all.iter().any(|it| it.declared.id() == *id));
    Some((all, is_whole))
}

impl<'a> Function<'a> {
    /// None if the DWARF does not describe its parameters.
    pub fn read(die: &Die<'a>, linkage: &Linkage) -> Option<Self> {
        let original = die.original()?;
        let (parameters, is_whole) = paired(die, &original)?;
        // With LTO, only the original's unit has the true language. With dwz, it may have none.
        let language = [&original, die].iter().find_map(|it| it.root()?.number(dw::DW_AT_language));
        let language = dw::DwLang(language?.try_into().ok()?);
        let (is_c, is_cpp) = family(language);
        let is_prototyped = die.holder_of(dw::DW_AT_prototyped).is_some();
        let is_described = is_prototyped || !parameters.is_empty() || original.unit_has_types();
        (is_described && language != dw::DW_LANG_Mips_Assembler).then_some(())?;

        let producer = die.root()?.text(dw::DW_AT_producer).unwrap_or_default();
        let has_flag = |flag| producer.split(' ').any(|it| it == flag);
        let is_gcc = producer.starts_with("GNU ");
        let says_optimized = if is_gcc {
            producer.split(' ').rfind(|it| it.starts_with("-O")).is_some_and(|it| it != "-O0")
        } else {
            die.has(dw::DW_AT_call_all_calls) || die.has(dw::DW_AT_GNU_all_call_sites)
        };
        let is_spilled = |it: &Parameter| it.concrete.as_ref().is_some_and(is_in_frame);
        let is_optimized = says_optimized || !parameters.iter().all(is_spilled);
        // Unoptimized clang leaves out an unused parameter that is passed by address.
        let is_whole = is_whole && (is_gcc || says_optimized || !lacks_some(die, &parameters));

        // GCC renames a function whose convention it changes. LLVM changes any local one in place.
        let stated = die.lineage().find_map(|it| it.number(dw::DW_AT_calling_convention));
        let is_standard = (is_c || is_cpp)
            && stated.is_none_or(|it| it == u64::from(dw::DW_CC_normal.0))
            && (is_gcc || linkage.is_global || !is_optimized);
        let has_only =
            |harmless: &[&str]| linkage.suffixes.iter().all(|it| harmless.contains(&&**it));
        let has_dots = |it: Die| {
            parameters_of(&it).is_some_and(|all| {
                all.iter().any(|it| it.tag() == dw::DW_TAG_unspecified_parameters)
            })
        };
        Some(Self {
            parameters,
            result: die.holder_of(dw::DW_AT_type),
            is_variadic: die.lineage().any(has_dots),
            is_c,
            promotes_floats: is_c && !is_prototyped,
            is_gcc,
            is_optimized,
            is_tracked: says_optimized && !has_flag("-fno-var-tracking"),
            may_use_vfp: is_optimized && !linkage.is_global && !has_flag("-mfloat-abi=soft"),
            keeps_arguments: is_standard && is_whole && has_only(&["lto_priv", "localalias"]),
            keeps_result: is_standard && has_only(&["lto_priv", "localalias", "constprop"]),
        })
    }
}

/// Whether its mangled name has more parameters than the DWARF.
fn lacks_some(function: &Die, parameters: &[Parameter]) -> bool {
    let name = demangle(&function.symbol().unwrap_or_default()).replace(", ...)", ")");
    let Some((list, _)) = name.rsplit_once(')').filter(|it| !it.0.ends_with('(')) else {
        return false;
    };
    let (mut depth, mut count) = (0, 1);
    for letter in list.chars().rev() {
        match letter {
            '(' if depth == 0 => break,
            ')' | '>' => depth += 1,
            '(' | '<' => depth -= 1,
            ',' if depth == 0 => count += 1,
            _ => {}
        }
    }
    count > parameters.iter().filter(|it| !it.declared.has(dw::DW_AT_artificial)).count()
}

/// Whether it is C, and whether it is C++.
fn family(language: dw::DwLang) -> (bool, bool) {
    let name = language.static_string().unwrap_or_default().trim_start_matches("DW_LANG_");
    let name = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '_');
    (name == "C", name == "C_plus_plus")
}
