//! The kernel's filter language, for kernels that do not apply a filter to a job's children.

use stackwire_profile::glob::glob;
use stackwire_profile::{Field, Format};

/// Longer ones come before those that they start with.
const OPERATORS: [&str; 8] = ["==", "!=", "<=", ">=", "<", ">", "&", "~"];
const MAX_DEPTH: usize = 64;

pub enum Filter {
    Any(Vec<Filter>),
    All(Vec<Filter>),
    Not(Box<Filter>),
    Number(Field, &'static str, i64),
    Text(Field, &'static str, String),
}

impl Filter {
    /// None if it is not one that we can apply.
    pub fn parse(text: &str, format: &Format) -> Option<Self> {
        let mut parser = Parser { rest: text, format };
        parser.any(0).filter(|_| parser.rest.trim().is_empty())
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        match self {
            Self::Any(parts) => parts.iter().any(|part| part.matches(payload)),
            Self::All(parts) => parts.iter().all(|part| part.matches(payload)),
            Self::Not(filter) => !filter.matches(payload),
            Self::Number(field, operator, wanted) => {
                field.number(payload).is_none_or(|value| match *operator {
                    "==" => value == *wanted,
                    "!=" => value != *wanted,
                    "<=" => value <= *wanted,
                    ">=" => value >= *wanted,
                    "<" => value < *wanted,
                    ">" => value > *wanted,
                    _ => value & wanted != 0,
                })
            }
            Self::Text(field, operator, wanted) => field.bytes(payload).is_none_or(|bytes| {
                let value = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
                match *operator {
                    "~" => glob(wanted, &String::from_utf8_lossy(value)),
                    operator => (value == wanted.as_bytes()) == (operator == "=="),
                }
            }),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    format: &'a Format,
}

impl<'a> Parser<'a> {
    fn takes(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, is_end: impl Fn(char) -> bool) -> &'a str {
        let word;
        (word, self.rest) = self.rest.split_at(self.rest.find(is_end).unwrap_or(self.rest.len()));
        word
    }

    fn word(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        self.until(|c| c.is_whitespace() || "()=!<>&|~".contains(c))
    }

    fn list(
        &mut self,
        joint: &str,
        part: impl Fn(&mut Self) -> Option<Filter>,
    ) -> Option<Vec<Filter>> {
        let mut parts = vec![part(self)?];
        while self.takes(joint) {
            parts.push(part(self)?);
        }
        Some(parts)
    }

    fn any(&mut self, depth: usize) -> Option<Filter> {
        let all = |this: &mut Self| this.list("&&", |this| this.one(depth)).map(Filter::All);
        self.list("||", all).map(Filter::Any)
    }

    fn one(&mut self, depth: usize) -> Option<Filter> {
        if depth > MAX_DEPTH {
            return None;
        } else if self.takes("!") {
            return Some(Filter::Not(self.one(depth + 1)?.into()));
        } else if self.takes("(") {
            return self.any(depth + 1).filter(|_| self.takes(")"));
        }
        let field = self.format.field(self.word())?.clone();
        let operator = OPERATORS.into_iter().find(|operator| self.takes(operator))?;
        if self.takes("\"") {
            let text = self.until(|c| c == '"');
            return self.takes("\"").then(|| Filter::Text(field, operator, text.into()));
        }
        let word = self.word();
        Some(match number(word) {
            Some(number) if operator != "~" => Filter::Number(field, operator, number),
            _ => Filter::Text(field, operator, word.into()),
        })
    }
}

/// As C spells it.
fn number(word: &str) -> Option<i64> {
    let number = match (word.strip_prefix("0x"), word.starts_with('0')) {
        (Some(digits), _) => i128::from_str_radix(digits, 16),
        (None, is_octal) => i128::from_str_radix(word, if is_octal { 8 } else { 10 }),
    };
    number.ok().map(|number| number as i64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn verdict(filter: &str) -> Option<bool> {
        let fields =
            "field:int id; offset:0; size:4; signed:1;\nfield:char comm[4]; offset:4; size:4;";
        Some(Filter::parse(filter, &fields.to_string().into())?.matches(b"\x0a\0\0\0sh\0x"))
    }

    #[test]
    fn operators_bind_and_compare_as_the_kernels_do() {
        let true_ones =
            ["id==10", "id & 0x2", "id>-1&&id<=012", "id==10||id==1&&id==2", "comm ~ s*"];
        for filter in true_ones.into_iter().chain(["comm == \"sh\"", "!(comm != sh)"]) {
            assert_eq!(verdict(filter), Some(true), "{filter}");
        }
        for filter in ["id<10", "(id==10||id==1)&&id==2", "comm == \"s\""] {
            assert_eq!(verdict(filter), Some(false), "{filter}");
        }
        assert_eq!(["cpu == 1", "(id==10", "id==10 x"].map(verdict), [None; 3]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

        #[test]
        fn negating_any_filter_negates_its_verdict(text in "(!?\\(?(id|comm)(==|<|&|~)(10|\"é\"|s\\*)?\\)?(&&|\\|\\|)?){0,3}") {
            if let Some(plain) = verdict(&text) {
                prop_assert_eq!(verdict(&format!("!({text})")), Some(!plain));
            }
        }
    }
}
