//! Symbols as programmers wrote them.

/// What compilers append to a function that they clone or split. It changes from build to build.
const CLONE_SUFFIXES: [&str; 7] =
    [".isra.", ".constprop.", ".part.", ".cold", ".lto_priv.", ".llvm.", ".localalias"];
/// A mangled name can expand exponentially. A template of nested containers takes some thousands.
const MAX_NAME: usize = 32_768;
const NUMBER_TYPES: [(&str, &str); 5] = [
    ("(unsigned int)", "u"),
    ("(long)", "l"),
    ("(unsigned long)", "ul"),
    ("(long long)", "ll"),
    ("(unsigned long long)", "ull"),
];

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0 += text;
        if self.0.len() > MAX_NAME { Err(std::fmt::Error) } else { Ok(()) }
    }
}

pub fn demangle(symbol: &str) -> String {
    let ends = CLONE_SUFFIXES.iter().chain(&["@"]).filter_map(|suffix| symbol.find(suffix));
    let symbol = &symbol[..ends.filter(|&end| end > 0).min().unwrap_or(symbol.len())];
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    // Without the prefix, a C function called `f` would pass for the type `float`.
    let cpp = symbol.starts_with("_Z").then(|| demangle_cpp(symbol)).flatten();
    cpp.map_or_else(|| symbol.into(), with_plain_numbers)
}

fn demangle_cpp(symbol: &str) -> Option<String> {
    let whole = |symbol: &str| print(&cpp_demangle::Symbol::new(symbol.as_bytes()).ok()?);
    // gcc writes `Trait<T>::value` in a way that the crate cannot read. A cast has the same parts.
    let as_casts = || {
        let name = whole(&symbol.replace("srS", "cvS").replace("srN", "cvN"))?;
        (!name.contains("cvS") && !name.contains("cvN")).then_some(name)
    };
    let without_parameters = || print(&cpp_demangle::Symbol::with_tail(symbol.as_bytes()).ok()?.0);
    whole(symbol).or_else(as_casts).or_else(without_parameters)
}

fn print(symbol: &cpp_demangle::BorrowedSymbol) -> Option<String> {
    let mut name = Bounded(String::new());
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    symbol.structured_demangle(&mut name, &options).ok().map(|()| name.0)
}

/// `16u` in place of `(unsigned int)16`.
fn with_plain_numbers(mut name: String) -> String {
    for (cast, suffix) in NUMBER_TYPES {
        let mut parts = name.split(cast);
        let first = parts.next().unwrap_or_default().to_owned();
        name = parts.fold(first, |done, part| {
            let rest = part.strip_prefix('-').unwrap_or(part);
            match rest.trim_start_matches(|c: char| c.is_ascii_digit()) {
                after if after.len() == rest.len() => done + cast + part,
                after => done + &part[..part.len() - after.len()] + suffix + after,
            }
        });
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_mangling_hashes_versions_and_clone_suffixes() {
        for (symbol, name) in [
            ("f", "f"),
            ("mix.constprop.0.isra.0", "mix"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_ZN5audio5Mixer3runEi.cold", "audio::Mixer::run(int)"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            (
                "_ZSt3sinIiEN9__gnu_cxx11__enable_ifIXsrSt12__is_integerIT_E7__valueEdE6__typeES3_",
                "std::sin<int>(int)",
            ),
            ("_ZN4RingILj16ELln3EE3putEj", "Ring<16u, -3l>::put(unsigned int)"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    #[test]
    fn a_member_of_a_template_of_nested_containers_is_demangled() {
        let name = demangle(
            "_ZN7company7product9subsystem6detail30VeryLongPipelineStageProcessorISt3mapINSt7__cxx1112basic_string\
             IcSt11char_traitsIcESaIcEEESt6vectorISt4pairIiSA_ESaISD_EESt4lessISA_ESaISC_IKSA_SF_EEESB_ISL_SaISL_EE\
             Li1EE7processERSL_RSN_",
        );
        assert!(name.starts_with("company::") && name.contains(">::process(") && name.len() > 4096);
    }
}
