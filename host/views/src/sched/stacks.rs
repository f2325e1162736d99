//! A wait's stacks as chains of names, with the user's own code first.

use stackwire_profile::text::printable;
use stackwire_profile::{End, Frame, Profile, StackId, StackSource};

use super::explain::Stack;
use crate::query::frames::function_name;
use crate::query::names::{bare, shorten};
use crate::query::own_code::{is_tracer, own_frames};
use crate::style::Style;

const KERNEL_FRAMES: usize = 5;
/// The kernel's frames on the way to any of the scheduler's tracepoints.
const PLUMBING: &str = "__schedule schedule preempt_schedule finish_task_switch try_to_wake_up \
    ttwu_ wake_up_ default_wake_function";
const INDENT: &str = "      ";
const CONTINUED: &str = "         ← ";

#[derive(Clone, Copy, Default)]
pub struct Folding {
    /// Keep the frames of libraries, of the scheduler and of the tracer.
    pub all_frames: bool,
    pub style: Style,
}

fn label(stack: Stack) -> &'static str {
    match stack.source {
        StackSource::NearbySample => "near",
        StackSource::SwitchOut => "until",
        _ => "in",
    }
}

impl Folding {
    /// The nearest of the user's own frames, or else the leaf, as in " in mix (audio.c:31)".
    pub fn place(self, profile: &Profile, stack: Stack) -> Option<String> {
        let user = self.user_chain(profile, stack).0.into_iter().next();
        let user = user.filter(|_| stack.user != StackId::EMPTY);
        let in_kernel = || self.kernel_chain(profile, stack).into_iter().next();
        Some(format!(" {} {}", label(stack), user.or_else(in_kernel)?))
    }

    /// The user's frames, the library call that they made, and the kernel's frames.
    pub fn lines(self, profile: &Profile, stack: Stack) -> Vec<String> {
        let (user, call) = self.user_chain(profile, stack);
        let aside = self.wrapped("calling", Vec::from_iter(call)).into_iter();
        let aside = aside.chain(self.wrapped("kernel:", self.kernel_chain(profile, stack)));
        self.wrapped(label(stack), user)
            .into_iter()
            .chain(aside.map(|it| self.style.dim(it)))
            .collect()
    }

    pub fn lines_of(self, profile: &Profile, sample: &stackwire_profile::Sample) -> Vec<String> {
        self.lines(profile, Stack::of(sample))
    }

    /// Also the outermost library function that was folded away above the user's own.
    pub fn user_chain(self, profile: &Profile, stack: Stack) -> (Vec<String>, Option<String>) {
        let frames: Vec<_> = profile.stacks.frames(stack.user).collect();
        let mut shown = own_frames(&frames);
        if self.all_frames || shown.is_empty() {
            shown = (0..frames.len()).collect();
        }
        let call = frames[..shown.first().copied().unwrap_or(0)].last().map(|frame| {
            // A library's exported function often ends with a jump to one that has no symbol.
            let (name, module) = (function_name(frame), frame.module.name());
            if name.strip_prefix(module).is_some_and(|rest| rest.starts_with("+0x")) {
                return self.fitted(&format!("into {module}"), 3);
            }
            self.fitted(
                &if self.style.columns == usize::MAX { name.into() } else { bare(&name) },
                3,
            )
        });
        let is_short = stack.end.has_user_stack() && stack.end != End::Complete;
        let marker = is_short.then(|| stack.end.marker());
        (shown.into_iter().map(|index| self.link(&frames[index])).chain(marker).collect(), call)
    }

    pub fn kernel_chain(self, profile: &Profile, stack: Stack) -> Vec<String> {
        let is_plumbing = |frame: &Frame| {
            let name = function_name(frame);
            is_tracer(frame) || PLUMBING.split(' ').any(|start| name.starts_with(start))
        };
        let frames = profile.stacks.frames(stack.kernel);
        let frames = frames.skip_while(|frame| !self.all_frames && is_plumbing(frame));
        let frames = frames.take(if self.all_frames { usize::MAX } else { KERNEL_FRAMES });
        frames.map(|frame| self.fitted(&function_name(&frame), 3)).collect()
    }

    fn link(self, frame: &Frame) -> String {
        let place = frame.symbol.file.as_deref().zip(frame.symbol.line).map(|(file, line)| {
            format!(" ({}:{line})", printable(file.rsplit('/').next().unwrap_or(file)))
        });
        let place = place.unwrap_or_default();
        self.fitted(&function_name(frame), place.chars().count() + 1) + &place
    }

    /// On a line of its own, with `beside` columns to spare.
    fn fitted(self, name: &str, beside: usize) -> String {
        shorten(name, self.style.room(CONTINUED.chars().count() + beside))
    }

    fn wrapped(self, label: &str, chain: Vec<String>) -> Vec<String> {
        // Whole names make long lines anyway, but each should still start one.
        let width = self.style.columns.min(2 * Style::default().columns);
        let mut lines: Vec<String> = Vec::new();
        for name in chain {
            match lines.last_mut() {
                None => lines.push(format!("{INDENT}{label} {name}")),
                Some(line) if line.chars().count() + name.chars().count() + 3 <= width => {
                    *line += &format!(" ← {name}")
                }
                Some(_) => lines.push(format!("{CONTINUED}{name}")),
            }
        }
        lines
    }
}
