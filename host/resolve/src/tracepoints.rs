//! What tracepoints need before a view can take them at their word.

mod filter;
mod sieve;
mod states;

pub use sieve::Sieve;
pub use states::{needs_repair, repair_states};

use stackwire_profile::{Context, Metadata, Profile, Role, StackId, Stacks, units};
use stackwire_stream::record::Cause;

use crate::timeline::Tasks;

/// Gives an event that was opened in several parts, with a filter for each, the samples of them all.
pub fn merge_parts(profile: &mut Profile) {
    let events = &mut profile.metadata.events;
    let (mut whole, mut wholes) = (None, Vec::new());
    for (event, index) in events.iter_mut().zip(0u16..) {
        event.continues &= whole.is_some();
        whole = event.is_shown().then_some(index).or(whole);
        wholes.push(whole.filter(|_| event.continues).unwrap_or(index));
    }
    if events.iter().any(|event| event.continues) {
        profile.samples.iter_mut().for_each(|it| it.event = wholes[usize::from(it.event)]);
    }
}

/// Old kernels flag a softirq whenever softirqs are merely disabled, as they are while a process
/// sends a packet. A stack that reaches a system call without passing a softirq shows that.
pub fn true_context(flagged: Option<Context>, stacks: &Stacks, stack: StackId) -> Option<Context> {
    if flagged != Some(Context::Softirq) {
        return flagged;
    }
    for name in stacks.frames(stack).filter_map(|frame| frame.symbol.function.as_deref()) {
        if name.contains("softirq") || name.contains("irq_exit") {
            break;
        }
        let bare = name.trim_start_matches('_');
        if ["sys_", "SyS_", "se_sys_", "arm64_sys_"].iter().any(|prefix| bare.starts_with(prefix)) {
            return Some(Context::Task);
        }
    }
    flagged
}

pub fn describe_trigger(cause: &Cause, metadata: &Metadata, tasks: &Tasks) -> String {
    let is_of_sound = |index: u16| {
        metadata.events.get(usize::from(index)).is_some_and(|it| it.role == Role::SoundCall)
    };
    let what = match cause {
        Cause::Wait { tid, waited_ns } => {
            let name = tasks.name(*tid).map_or("thread", |name| name);
            format!("{name} ({tid}) waited {}", units::duration(*waited_ns))
        }
        Cause::Event(index) if is_of_sound(*index) => "an xrun".into(),
        Cause::Event(index) => {
            let event = metadata.events.get(usize::from(*index));
            format!("{} fired", event.map_or("an event", |event| &event.name))
        }
        Cause::Span { name, lasted_ns } => {
            let name = stackwire_profile::text::lossless(name);
            format!("the span \"{name}\" had lasted {}", units::duration(*lasted_ns))
        }
        Cause::Line(line) => {
            format!("the FIFO got \"{}\"", stackwire_profile::text::lossless(line))
        }
    };
    format!("Trigger: {what}")
}

#[cfg(test)]
mod tests {
    use stackwire_profile::examples::Builder;

    use super::*;

    #[test]
    fn a_send_with_softirqs_disabled_is_still_the_senders() {
        let context = |path| {
            let profile = Builder::new().add(path, 1).finish();
            true_context(Some(Context::Softirq), &profile.stacks, profile.samples[0].kernel_stack)
        };
        assert_eq!(context("SyS_sendto_[k];dev_queue_xmit_[k]"), Some(Context::Task));
        let interrupted = "SyS_read_[k];__do_softirq_[k];igmp_ifc_timer_expire_[k]";
        assert_eq!(context(interrupted), Some(Context::Softirq));
        assert_eq!(context(""), Some(Context::Softirq));
    }
}
