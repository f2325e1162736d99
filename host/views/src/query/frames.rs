//! Who is to blame for a sample, and how its frames are named. Every view agrees on these.

use std::borrow::Cow;

use serde::{Serialize, Serializer};
use stackwire_profile::{Context, End, Frame, Sample, StackId};

/// The kind of interrupt that a sample was taken in, if any.
pub fn interrupt(sample: &Sample) -> Option<Context> {
    sample.context.filter(|&context| context != Context::Task)
}

/// The sample, less the user stack of a process that it merely interrupted.
pub fn attributed(sample: &Sample) -> Sample {
    match interrupt(sample) {
        Some(_) => Sample { user_stack: StackId::EMPTY, end: End::NoUserStack, ..*sample },
        None => *sample,
    }
}

/// The frame that stands at the root of a stack that is not whole, or in place of a missing one.
pub fn marker(sample: &Sample) -> Option<String> {
    if sample.end.has_user_stack() && sample.end != End::Complete {
        return Some(format!("[incomplete: {}]", sample.end.name()));
    }
    let is_empty = (sample.kernel_stack, sample.user_stack) == (StackId::EMPTY, StackId::EMPTY);
    is_empty.then(|| "[no stack]".into())
}

pub fn function_name<'a>(frame: &Frame<'a>) -> Cow<'a, str> {
    match (&frame.symbol.function, frame.module.name().trim_matches(['[', ']'])) {
        (Some(name), _) => name.into(),
        (None, "" | "unknown") => "[unknown]".into(),
        (None, module) => format!("[unknown in {module}]").into(),
    }
}

/// A frame in JSON output.
#[derive(Serialize)]
pub struct JsonFrame<'a> {
    function: Option<&'a str>,
    module: &'a str,
    #[serde(serialize_with = "hex")]
    address: u64,
    file: Option<&'a str>,
    line: Option<u32>,
    inlined: bool,
    kernel: bool,
    via: &'static str,
}

fn hex<S: Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}

impl<'a> From<Frame<'a>> for JsonFrame<'a> {
    fn from(frame: Frame<'a>) -> Self {
        Self {
            function: frame.symbol.function.as_deref(),
            module: &frame.module.path,
            address: frame.location.address,
            file: frame.symbol.file.as_deref(),
            line: frame.symbol.line,
            inlined: frame.inlined,
            kernel: frame.module.kernel,
            via: frame.location.via.name(),
        }
    }
}
