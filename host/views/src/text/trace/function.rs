//! One call of a function that `trace --calls` has named.

use serde::Serialize;
use serde_json::Value;
use stackwire_profile::patched::Entered;
use stackwire_profile::signature::Shown;
use stackwire_profile::spans::SpanEnd;
use stackwire_profile::text::printable;
use stackwire_profile::{Profile, units};

pub struct FunctionCall {
    pub entered: Entered,
    /// How long it took, and how it ended. None if its end was not seen.
    pub end: Option<(u64, SpanEnd)>,
    pub result: Option<[u64; 2]>,
}

/// Sorted, as a tracepoint's are.
#[derive(Serialize)]
pub struct Fields<'a> {
    args: Vec<Value>,
    decoded: Vec<String>,
    duration_ns: Option<u64>,
    ending: Option<&'static str>,
    name: &'a str,
    parameters: Vec<Parameter>,
    result: Value,
}

#[derive(Serialize)]
struct Parameter {
    name: Option<String>,
    r#type: Option<String>,
}

impl FunctionCall {
    pub fn name<'a>(&self, profile: &'a Profile) -> &'a str {
        self.function(profile).map_or("?", |function| &function.name)
    }

    fn function<'a>(
        &self,
        profile: &'a Profile,
    ) -> Option<&'a stackwire_profile::patched::Function> {
        profile.metadata.patched.as_ref()?.functions.get(&self.entered.function)
    }

    /// A call that was left by an exception has no known length.
    pub fn duration_ns(&self) -> Option<u64> {
        self.end.filter(|it| it.1 != SpanEnd::Left).map(|it| it.0)
    }

    /// Its arguments, its result unless that is void, and whether it takes more arguments.
    fn shown(&self, profile: &Profile) -> (Vec<Shown>, Option<Shown>, bool) {
        let signature = self.function(profile).and_then(|it| it.signature.as_ref());
        let Some(signature) = signature else { return Default::default() };
        let result =
            signature.result(self.result.unwrap_or_default()).map(|shown| match self.result {
                Some(_) => shown,
                None => Shown { text: "?".into(), json: Value::Null, ..shown },
            });
        (signature.arguments(&self.entered.words), result, signature.is_variadic())
    }

    pub fn text(&self, profile: &Profile) -> String {
        let (arguments, result, is_variadic) = self.shown(profile);
        let mut arguments = Vec::from_iter(arguments.iter().map(spell));
        arguments.extend(is_variadic.then(|| "...".into()));
        let result = result.map_or(String::new(), |it| format!(" = {}", it.text));
        let end = match self.end {
            Some((time, SpanEnd::Seen)) => units::duration(time),
            Some((time, SpanEnd::Jumped)) => {
                format!("{} until its tail call", units::duration(time))
            }
            Some((_, SpanEnd::Left)) => "left without a return".into(),
            None => "unfinished".into(),
        };
        let name = without_parameters(self.name(profile));
        printable(&format!("{name}({}){result} <{end}>", arguments.join(", "))).into()
    }

    pub fn fields<'a>(&self, profile: &'a Profile) -> Fields<'a> {
        let (arguments, result, _) = self.shown(profile);
        Fields {
            args: arguments.iter().map(|it| it.json.clone()).collect(),
            decoded: arguments.iter().map(spell).collect(),
            duration_ns: self.duration_ns(),
            ending: self.end.map(|(_, ending)| match ending {
                SpanEnd::Seen => "returned",
                SpanEnd::Jumped => "jumped",
                SpanEnd::Left => "left",
            }),
            name: self.name(profile),
            parameters: arguments
                .into_iter()
                .map(|it| Parameter { name: it.name, r#type: it.type_name })
                .collect(),
            result: result.map_or(Value::Null, |it| it.json),
        }
    }
}

/// As in `const char *path=0x10a40`.
fn spell(Shown { name, type_name, text, .. }: &Shown) -> String {
    match (type_name, name) {
        (Some(kind), Some(name)) if kind.ends_with(['*', '&']) => format!("{kind}{name}={text}"),
        (Some(kind), Some(name)) => format!("{kind} {name}={text}"),
        (Some(label), None) | (None, Some(label)) => format!("{label}={text}"),
        (None, None) => text.clone(),
    }
}

/// A C++ name ends in its parameters' types, which the arguments show again.
fn without_parameters(name: &str) -> &str {
    let (plain, mut depth) = (name.trim_end_matches(" const"), 0);
    let opening = plain.rfind(|it| {
        depth += i32::from(it == ')') - i32::from(it == '(');
        depth == 0
    });
    opening.filter(|_| plain.ends_with(')')).map_or(name, |at| &plain[..at])
}
