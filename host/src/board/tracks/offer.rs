//! A track that a board can give, and what has to be read for it.

use stackwire_profile::recording::{Recipe, Shape, Term, Wrap};
use stackwire_protocol::attr::Attr;
use stackwire_protocol::tracks::{Register, Sensor};

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Counter {
        attr: Attr,
        cpu: u32,
    },
    Register(Register),
    /// A word of the line that starts with `key`.
    Word {
        path: String,
        key: String,
        word: u16,
    },
    /// A word of each of the job's processes' `stat`, counted from the end of its name.
    OfProcess(u16),
    Sensor(Sensor),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub group: &'static str,
    /// Its slots are places in `inputs`, until a plan gives them real ones.
    pub recipe: Recipe,
    pub inputs: Vec<Input>,
}

impl Input {
    pub fn word(path: &str, key: &str, word: u16) -> Self {
        Self::Word { path: path.into(), key: key.into(), word }
    }
}

impl Offer {
    pub fn new(group: &'static str, name: String, shape: Shape, unit: &str, source: &str) -> Self {
        let (unit, source) = (unit.into(), source.into());
        let recipe = Recipe { name, unit, source, shape, scale: 1.0, ..Recipe::default() };
        Self { group, recipe, inputs: Vec::new() }
    }

    /// Of a file with one number. For a rate, it matters just when that was read.
    pub fn of_file(
        group: &'static str,
        name: String,
        shape: Shape,
        unit: &str,
        path: &str,
    ) -> Self {
        let sensor = Sensor { path: path.into(), is_timed: shape != Shape::Level };
        Self::new(group, name, shape, unit, path).plus(Input::Sensor(sensor))
    }

    fn term(&mut self, input: Input, weight: f64) -> Term {
        self.inputs.push(input);
        Term { slot: self.inputs.len() - 1, weight, ..Term::default() }
    }

    pub fn plus(self, input: Input) -> Self {
        self.plus_times(input, 1.0)
    }

    pub fn plus_times(mut self, input: Input, weight: f64) -> Self {
        let term = self.term(input, weight);
        self.recipe.terms.push(term);
        self
    }

    pub fn over(mut self, input: Input, weight: f64) -> Self {
        let term = self.term(input, weight);
        self.recipe.divisor.push(term);
        self
    }

    pub fn wrapping(mut self, wrap: Wrap) -> Self {
        let Recipe { terms, divisor, .. } = &mut self.recipe;
        terms.iter_mut().chain(divisor).for_each(|term| term.wrap = wrap);
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Recipe)) -> Self {
        change(&mut self.recipe);
        self
    }

    pub fn scaled(self, scale: f64) -> Self {
        self.with(|recipe| recipe.scale = scale)
    }
}

/// A driver's name for something, as a part of a name that can be typed in a list.
pub fn name_part(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || ",=*?/".contains(c));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
}
