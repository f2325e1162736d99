//! Symbols as programmers wrote them.

/// What compilers append to a function that they clone or split. It changes from build to build.
const CLONE_SUFFIXES: [&str; 7] =
    [".isra.", ".constprop.", ".part.", ".cold", ".lto_priv.", ".llvm.", ".localalias"];
/// A mangled name can expand exponentially.
const MAX_NAME: usize = 4096;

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
    let mut name = Bounded(String::new());
    let options = cpp_demangle::DemangleOptions::new().no_return_type();
    // Without the prefix, a C function called `f` would pass for the type `float`.
    let cpp = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()).flatten();
    match cpp.map(|cpp| cpp.structured_demangle(&mut name, &options)) {
        Some(Ok(())) => name.0,
        _ => symbol.into(),
    }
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
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
