//! Long names, made to fit: template arguments and parameters go first, from the innermost out.

use rustc_hash::FxHashMap;
use stackwire_profile::text::printable;

use crate::style::fitted;

/// What says nothing that its shorter form does not.
const PLAINER: [(&str, &str); 5] = [
    ("std::__cxx11::", "std::"),
    ("std::__1::", "std::"),
    ("std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "std::string"),
    ("(anonymous namespace)", "{anonymous}"),
    (" >", ">"),
];

/// Printable, and at most `width` characters long. Names that differ still do: any that would read
/// the same end in their [`tag`].
pub fn shortened(names: &[&str], width: usize) -> Vec<String> {
    let mut short: Vec<_> = names.iter().map(|name| shorten(name, width)).collect();
    // For each short name: the first that has it, and whether another does too.
    let mut owners = FxHashMap::<String, (&str, bool)>::default();
    for (&name, short) in names.iter().zip(&short) {
        let (first, is_shared) = owners.entry(short.clone()).or_insert((name, false));
        *is_shared |= *first != name;
    }
    for (name, short) in names.iter().zip(&mut short).filter(|(_, short)| owners[&**short].1) {
        let tag = tag(name);
        *short = format!("{} {tag}", shorten(name, width.saturating_sub(tag.len() + 1)));
    }
    short
}

/// The same for a name in every command, and it can be typed in place of the name.
pub fn tag(name: &str) -> String {
    format!("#{:06x}", crc32fast::hash(name.as_bytes()) >> 8)
}

pub fn shorten(name: &str, width: usize) -> String {
    let fits = |text: &str| text.chars().count() <= width;
    let mut name = printable(name).into_owned();
    if !fits(&name) {
        name = PLAINER.iter().fold(name, |name, (long, short)| name.replace(long, short));
    }
    for depth in [2, 1, 0] {
        if !fits(&name) {
            name = collapsed(&name, depth);
        }
    }
    if fits(&name) || !name.contains("::") {
        return fitted(&name, width);
    }
    // The start tells whose it is, and the end what it does.
    let (characters, head): (Vec<_>, _) = (name.chars().collect(), width / 3);
    let tail = &characters[characters.len() - width.saturating_sub(head + 1)..];
    characters[..head].iter().chain(&['…']).chain(tail).collect()
}

/// As people say it: `audio::Mixer::run` for `audio::Mixer<float>::run(int) const`.
pub fn bare(name: &str) -> String {
    let name = name
        .replace("(anonymous namespace)::", "")
        .replace("[abi:cxx11]", "")
        .replace("__cxx11::", "");
    let name = collapsed(&name, 0).replace("<…>", "").replace("(…)", "()");
    let name = name.trim_end_matches([' ', '&']).trim_end_matches(" const");
    name.strip_suffix("()").unwrap_or(name).into()
}

/// With `…` for whatever lies inside more than `kept` brackets.
fn collapsed(name: &str, kept: usize) -> String {
    // Rust's `<Type as Trait>::method` is nothing without its first brackets.
    let (mut text, mut rest) =
        name.strip_prefix('<').map_or((String::new(), name), |rest| ("<".into(), rest));
    let mut depth = 0usize;
    while let Some(first) = rest.chars().next() {
        let (token, after) = rest.split_at(false_bracket(rest).unwrap_or(first.len_utf8()));
        rest = after;
        depth = depth.saturating_sub(matches!(token, ">" | ")").into());
        if depth <= kept {
            text += token;
        } else if !text.ends_with('…') {
            text.push('…');
        }
        depth += usize::from(matches!(token, "<" | "("));
    }
    text
}

/// The length of the operator at the start of `text`, if it looks like a bracket and is none.
fn false_bracket(text: &str) -> Option<usize> {
    let Some(symbol) = text.strip_prefix("operator") else {
        return text.starts_with("->").then_some(2);
    };
    let operators = ["<=>", "<<", ">>", "()", "->", "<", ">"];
    let operator = operators.into_iter().find(|operator| symbol.starts_with(operator))?;
    Some("operator".len() + operator.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PUSH: &str = "std::vector<std::pair<int, long>, std::allocator<std::pair<int, long> > >\
        ::push_back(std::pair<int, long> const&)";

    #[test]
    fn arguments_go_from_the_innermost_out_until_the_name_fits() {
        for (width, expected) in [
            (200, PUSH),
            (80, "std::vector<std::pair<…>, std::allocator<…>>::push_back(std::pair<…> const&)"),
            (40, "std::vector<…>::push_back(…)"),
            (21, "std::ve…:push_back(…)"),
        ] {
            assert_eq!(shorten(PUSH, width), expected);
        }
    }

    #[test]
    fn operators_and_rusts_impls_are_not_taken_for_arguments() {
        for (name, expected) in [
            ("operator<<(std::ostream&, Order<int> const&)", "operator<<(…)"),
            ("Less<Order>::operator()(Order const&, Order const&)", "Less<…>::operator()(…)"),
            ("<Vec<Some<Long, Type>> as Drop>::drop", "<Vec<…> as Drop>::drop"),
        ] {
            assert_eq!(shorten(name, 24), expected);
        }
        assert_eq!(bare("audio::Mixer<float>::run[abi:cxx11](int) const"), "audio::Mixer::run");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

        #[test]
        fn any_names_fit_and_stay_distinct(
            names in prop::collection::btree_set("(a|é|::|<|>|\\(|\\)|operator| |-|\u{9b}){0,40}", 1..20),
            width in 12..60usize,
        ) {
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            let short = shortened(&names, width);
            prop_assert!(short.iter().all(|name| name.chars().count() <= width), "{short:?}");
            prop_assert_eq!(std::collections::BTreeSet::from_iter(short).len(), names.len());
        }
    }
}
