//! Who is to blame for a sample, and how its frames are named. Every view agrees on these.

use std::borrow::Cow;

use stackwire_profile::{End, Frame, Sample, StackId};

/// The sample, less the user stack of a process that it merely interrupted.
pub fn attributed(sample: &Sample) -> Sample {
    match sample.interrupt() {
        Some(_) => Sample { user_stack: StackId::EMPTY, end: End::NoUserStack, ..*sample },
        None => *sample,
    }
}

/// The frame that stands at the root of a stack that is not whole, or in place of a missing one.
pub fn marker(sample: &Sample) -> Option<String> {
    if sample.end.has_user_stack() && sample.end != End::Complete {
        return Some(sample.end.marker());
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
