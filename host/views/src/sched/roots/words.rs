//! A path for people.

use stackwire_profile::Profile;
use stackwire_profile::text::printable;
use stackwire_profile::units::{count, duration};

use super::{Doing, Doubt, Ending, Link, Path};
use crate::sched::Folding;
use crate::style::Style;

/// Of a longer path, so many links are shown at each end.
const AT_EACH_END: usize = 4;

impl Doubt {
    pub(super) fn words(self) -> &'static str {
        match self {
            Self::NoSample => "no CPU sample fell in this work, so its function is not known",
            Self::FewSamples => "this work has too few CPU samples to be sure of its function",
            Self::OtherWakers => {
                "a thread on the way had several wakers, and only the last is followed"
            }
            Self::Readers => "readers may have shared a lock on the way, and only the last is seen",
            Self::TimedOut => "the wait for the lock timed out, so its holder is not known",
            Self::LocalPacket => "the packet may have come from a process on this board",
            Self::UnknownInterrupt => {
                "the wake-up has no kernel stack, so it may have been a timer's"
            }
        }
    }
}

impl Link<'_> {
    fn who(&self, quote: &str) -> String {
        match self.task {
            Some(task) => format!("{quote}{}{quote} ({})", printable(&self.name), task.tid),
            None => printable(&self.name).into(),
        }
    }

    /// Whether it waited for something other than a CPU.
    pub fn is_blocked(&self) -> bool {
        matches!(self.doing, Doing::Blocked | Doing::Locked | Doing::Sleeping)
    }

    fn verb(&self) -> &'static str {
        match self.doing {
            Doing::Running | Doing::Interrupt => "ran",
            Doing::Runnable => "waited for a CPU",
            Doing::Throttled => "was throttled",
            Doing::Blocked => "was blocked",
            Doing::Locked => "waited for a lock",
            Doing::Sleeping => "slept",
            Doing::Unborn => "was not yet started",
            Doing::Unknown => "was not recorded",
        }
    }

    /// As in " in copy_files (backup.c:31)", or nothing.
    fn place(&self, profile: &Profile, folding: Folding) -> String {
        self.stack.and_then(|stack| folding.place(profile, stack)).unwrap_or_default()
    }
}

impl Path<'_> {
    /// One or two lines a link, from the victim to the root, and then how it ends and any doubt.
    pub fn lines(&self, profile: &Profile, folding: Folding) -> Vec<String> {
        self.lines_from(0, profile, folding)
    }

    /// The same without the first links, for a reader who has been told of those.
    pub fn lines_from(&self, first: usize, profile: &Profile, folding: Folding) -> Vec<String> {
        let hidden = AT_EACH_END..self.links.len().saturating_sub(AT_EACH_END);
        let mut lines = Vec::new();
        for (index, link) in self.links.iter().enumerate().skip(first) {
            if hidden.len() > 1 && hidden.contains(&index) && !folding.all_frames {
                let more = || format!("   → {} more links", count(hidden.len() as u64));
                lines.extend((index == hidden.start).then(more));
                continue;
            }
            let arrow = if index == 0 { "" } else { "→ " };
            let line = format!("   {arrow}{}", self.link_in_words(index));
            // The root's function is often a helper, so its callers are shown too.
            if let Some(stack) = link.stack.filter(|_| std::ptr::eq(link, self.root())) {
                let mut frames = folding.lines(profile, stack);
                frames.truncate(if folding.all_frames { usize::MAX } else { 1 });
                lines.extend([line].into_iter().chain(frames));
                continue;
            }
            let place = link.place(profile, folding);
            match line.chars().count() + place.chars().count() <= folding.style.columns {
                true => lines.push(line + &place),
                false => lines.extend([line, format!("     {place}")]),
            }
        }
        lines.extend(self.remarks().map(|remark| format!("   {remark}")));
        lines
    }

    /// As in "backup (412) slept for 20.0 ms".
    pub fn link_in_words(&self, index: usize) -> String {
        let link = &self.links[index];
        match link.doing {
            Doing::Interrupt if self.links[index - 1].is_blocked() => {
                format!("a device ended the wait, through {}", link.who(""))
            }
            _ => format!("{} {} for {}", link.who(""), link.verb(), duration(link.duration_ns)),
        }
    }

    /// Sentences on how it ends, and on any doubt.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let ending = self.remark().map(|remark| format!("The chain {remark}."));
        ending.into_iter().chain(self.doubt.iter().map(|doubt| format!("In doubt: {doubt}.")))
    }

    /// The sentence that names its root.
    pub fn cause(&self, profile: &Profile) -> String {
        let doubt = if self.doubt.is_some() { "perhaps " } else { "" };
        format!("The cause: {doubt}{}.", self.root_in_words(profile))
    }

    /// As in "`backup` (412) slept in copy_files (backup.c:31)".
    pub fn root_in_words(&self, profile: &Profile) -> String {
        let (root, last) = (self.root(), &self.links[self.links.len() - 1]);
        let place = root.place(profile, Folding { all_frames: false, style: Style::default() });
        let who = root.who("`");
        match self.ending {
            Ending::Device if root.is_blocked() => format!("{who} waited for a device{place}"),
            Ending::Device => format!("{} kept {who} off its CPU", last.who("")),
            _ => {
                let remark = self.remark().map(|it| format!(", where the chain {it}"));
                format!("{who} {}{place}{}", root.verb(), remark.unwrap_or_default())
            }
        }
    }

    /// How it ends, where its last link does not say that.
    fn remark(&self) -> Option<&'static str> {
        match self.ending {
            Ending::Work | Ending::Sleep | Ending::Device | Ending::Scheduler => None,
            Ending::Gap => Some("stops at a gap in the recording"),
            Ending::Cycle => Some("closes in a cycle"),
            Ending::Limit => Some("is too long to follow further"),
        }
    }
}
