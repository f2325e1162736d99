//! Interpreters whose own functions a stack does not show.

use stackwire_profile::{Arch, LocationId};

use super::selection::{Cost, Selection};

/// A language, and functions through which its scripts run. Stripping leaves these names.
const INTERPRETERS: [(&str, &[&str]); 3] = [
    ("Python", &["_PyEval_EvalFrameDefault", "PyEval_EvalFrameEx"]),
    ("Lua", &["lua_pcallk", "lua_pcall"]),
    ("Perl", &["Perl_runops_standard"]),
];
/// A helper script in a large job is not worth a word.
const LEAST_PERCENT: f64 = 10.0;

/// A sentence for each interpreter that has a notable share of the first series.
pub fn notes(Selection { profile, series, .. }: &Selection) -> Vec<String> {
    let (Some(series), stacks) = (series.first(), &profile.stacks) else { return Vec::new() };
    let note = |(language, loops): (&str, &[&str])| {
        let is_loop = |id: LocationId| {
            stacks
                .symbols(id)
                .iter()
                .any(|it| it.function.as_deref().is_some_and(|it| loops.contains(&it)))
        };
        let is_there =
            Vec::from_iter((0..stacks.locations().len() as u32).map(LocationId).map(is_loop));
        is_there.contains(&true).then_some(())?;
        let mut reaches = vec![false];
        stacks.nodes().iter().for_each(|(caller, leaf)| {
            reaches.push(reaches[caller.0 as usize] || is_there[leaf.0 as usize])
        });
        let below = series.samples.iter().filter(|it| reaches[it.sample.user_stack.0 as usize]);
        (below.map(|it| it.cost()).sum::<Cost>().percent_of(series.total()) >= LEAST_PERCENT)
            .then_some(())?;
        let cure = match (language, profile.metadata.arch.known()) {
            ("Python", Some(Arch::Aarch64)) => {
                " From Python 3.12 on, `python3 -X perf` names them."
            }
            _ => "",
        };
        Some(format!(
            "The stacks show the {language} interpreter, and not the functions of the script that it runs.{cure}"
        ))
    };
    INTERPRETERS.into_iter().filter_map(note).collect()
}

#[cfg(test)]
mod tests {
    use stackwire_profile::examples::Builder;

    use crate::testing::everything;

    #[test]
    fn an_interpreter_is_told_of_once_unless_it_has_little_of_the_time() {
        let notes = |in_python| {
            let mut builder = Builder::new();
            builder
                .add("main;_PyEval_EvalFrameDefault;call;_PyEval_EvalFrameDefault;sum", in_python);
            super::notes(&everything(&builder.add("main;mix", 100).finish()))
        };
        assert_eq!(
            notes(20),
            [
                "The stacks show the Python interpreter, and not the functions of the script that it runs."
            ]
        );
        assert!(notes(5).is_empty());
    }
}
