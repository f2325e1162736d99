//! User stacks for events that the kernel gives none: see kernel-patches/README.md for why.
//!
//! A thread's user stack cannot change while the thread is in the kernel. So a stack taken by a
//! helper event during the same stay in the kernel is that event's true stack too.

use rustc_hash::FxHashMap;
use stackwire_profile::ThreadState::{Blocked, Runnable};
use stackwire_profile::{
    End, Event, Gap, Metadata, Profile, Role, Sample, StackSource, Warning, WarningCode, units,
};
use stackwire_stream::Departure;

/// `schedule` reaches the switch in microseconds, unless it decides against one. This allows for
/// interrupts in between.
const SCHEDULE_TO_SWITCH_NS: u64 = 10_000_000;
/// How far the agent's clock may be from that of the samples.
const CLOCK_MARGIN_NS: u64 = 200_000;

#[derive(Default)]
struct Donors {
    syscall_entry: Option<Sample>,
    /// The raw event of the call that it is in, which comes just before the helper.
    raw_entry: Option<usize>,
    /// With the events that have used it, and whether they blocked: each fires once in a switch.
    schedule_call: Option<(Sample, Vec<(u16, bool)>)>,
    /// Samples of the thread's last switch out, by index.
    last_switch: Vec<usize>,
    /// A read of its stack, which holds unless the thread switched again before the read was over.
    read: Option<Sample>,
}

/// Joins what can be joined, and drops the helpers' samples.
pub fn join(profile: &mut Profile) {
    let Profile { metadata, samples, threads, gaps, payloads, slices, .. } = profile;
    let takes_part = |role: Role| {
        role == Role::Joined
            || role.is_helper()
                && !matches!(role, Role::Crash | Role::HandledFault | Role::SoundCall)
    };
    if !metadata.events.iter().any(|event| takes_part(event.role)) {
        return;
    }
    let gaps = Gaps::new(gaps.in_events());
    let knows_schedule = knows_switches_through_schedule(metadata);
    let mut states: FxHashMap<u32, Donors> = FxHashMap::default();
    for index in 0..samples.len() {
        let sample = samples[index];
        let event = &metadata.events[usize::from(sample.event)];
        let state = states.entry(threads[sample.thread as usize].tid).or_default();
        match event.role {
            Role::SyscallEntry => {
                if let Some(raw) = state.raw_entry.take() {
                    adopt(&mut samples[raw], &sample, StackSource::SyscallEntry, &gaps);
                }
                (state.syscall_entry, state.schedule_call) = (Some(sample), None)
            }
            Role::SyscallExit => {
                (state.syscall_entry, state.raw_entry, state.schedule_call) = (None, None, None)
            }
            Role::ScheduleCall => state.schedule_call = Some((sample, Vec::new())),
            Role::BlockedRead => state.read = state.read.or(Some(sample)),
            Role::Joined => {
                if sample.end != End::NoUserStack {
                    samples[index].end = End::NoRegisters;
                }
                if event.name == "raw_syscalls:sys_enter" {
                    state.raw_entry = Some(index);
                }
                let payload = &payloads[sample.payload_start..][..sample.payload_len.into()];
                if let Some((donor, source)) =
                    state.donor_for(&sample, event, payload, knows_schedule)
                {
                    adopt(&mut samples[index], &donor, source, &gaps);
                }
                if event.is_switch() {
                    // Another event of the same switch has not been seen yet; one of a new switch has.
                    if state.read.is_some()
                        || state
                            .last_switch
                            .iter()
                            .any(|&other| samples[other].event == sample.event)
                    {
                        state.end_wait(samples, sample.offset_ns, &gaps);
                    }
                    state.last_switch.push(index);
                }
            }
            // They stand for time of the event that is sampled, which is the first.
            Role::Runnable => slices.sampled_waits.push((Runnable, Sample { event: 0, ..sample })),
            Role::Blocked => slices.sampled_waits.push((Blocked, Sample { event: 0, ..sample })),
            _ => {}
        }
    }
    states.values_mut().for_each(|state| state.end_wait(samples, u64::MAX, &gaps));
    samples.retain(|sample| !metadata.events[usize::from(sample.event)].role.is_helper());
    if let Some(warning) = uncovered(profile) {
        profile.health.add_warning(warning);
    }
}

/// Whether a `prev_state` of 0 proves a switch to be from the last call of `schedule` that was seen.
/// Since Linux 4.4 every other way to switch a runnable thread sets a flag there.
fn knows_switches_through_schedule(metadata: &Metadata) -> bool {
    let numbers = metadata.kernel.split(|c: char| !c.is_ascii_digit()).take(2);
    let version: Vec<u32> = numbers.map_while(|number| number.parse().ok()).collect();
    !metadata.skips_cpus && version[..] >= [4, 4][..]
}

impl Donors {
    fn donor_for(
        &mut self,
        sample: &Sample,
        event: &Event,
        payload: &[u8],
        knows_schedule: bool,
    ) -> Option<(Sample, StackSource)> {
        if let Some(entry) = self.syscall_entry {
            return Some((entry, StackSource::SyscallEntry));
        }
        let (call, users) = self.schedule_call.as_mut().filter(|_| event.fires_in_switch())?;
        let state = event.format.as_ref().and_then(|of| of.field("prev_state")?.number(payload));
        let departure = state.map(|state| Departure::of(state as u32));
        let blocks = matches!(departure, Some(Departure::Asleep | Departure::Uninterruptible));
        let is_same_switch = match blocks {
            // It can be preempted on its way there, but it blocks nowhere else.
            true => !users.contains(&(sample.event, true)),
            // `schedule` switches again if another thread has become due meanwhile.
            false if knows_schedule && state == Some(0) => true,
            false => {
                call.cpu == sample.cpu
                    && sample.offset_ns - call.offset_ns < SCHEDULE_TO_SWITCH_NS
                    && users.iter().all(|&(event, _)| event != sample.event)
            }
        };
        if !users.contains(&(sample.event, blocks)) {
            users.push((sample.event, blocks));
        }
        is_same_switch.then_some((*call, StackSource::Kprobe))
    }

    /// The thread has run, and switches out again at `next_switch`.
    fn end_wait(&mut self, samples: &mut [Sample], next_switch: u64, gaps: &Gaps) {
        let read = self.read.take();
        for index in self.last_switch.drain(..) {
            let sample = &mut samples[index];
            // A read's period is how long it took.
            let was_in_wait = |read: &Sample| {
                let end =
                    read.offset_ns.saturating_add(read.period).saturating_add(CLOCK_MARGIN_NS);
                sample.offset_ns.saturating_add(CLOCK_MARGIN_NS) < read.offset_ns
                    && end < next_switch
            };
            if let Some(read) = read.filter(was_in_wait).filter(|_| sample.end == End::NoRegisters)
            {
                adopt(sample, &read, StackSource::Proc, gaps);
            }
        }
    }
}

fn adopt(sample: &mut Sample, donor: &Sample, source: StackSource, gaps: &Gaps) {
    let (from, to) = (sample.offset_ns.min(donor.offset_ns), sample.offset_ns.max(donor.offset_ns));
    // What was lost may have been the thread's return to user mode.
    if !gaps.touch(from, to) {
        (sample.user_stack, sample.end, sample.stack_source) =
            (donor.user_stack, donor.end, source);
    }
}

/// Each gap's start, with the latest end of any gap up to it.
struct Gaps(Vec<(u64, u64)>);

impl Gaps {
    fn new<'a>(gaps: impl Iterator<Item = &'a Gap>) -> Self {
        let with_latest_end = gaps.scan(0, |latest, gap| {
            *latest = gap.to_ns.max(*latest);
            Some((gap.from_ns, *latest))
        });
        Self(with_latest_end.collect())
    }

    fn touch(&self, from: u64, to: u64) -> bool {
        self.0[..self.0.partition_point(|gap| gap.0 <= to)].last().is_some_and(|gap| gap.1 >= from)
    }
}

/// With `--sched`, only the job's own threads count.
fn uncovered(profile: &Profile) -> Option<Warning> {
    let has_job =
        profile.metadata.sched && profile.threads.iter().any(|it| profile.job.includes(it));
    let needs_one = |sample: &&Sample| {
        profile.event(sample).role == Role::Joined
            && sample.end.has_user_stack()
            && (!has_job
                || sample.interrupt().is_none() && profile.job.includes(profile.thread(sample)))
    };
    let joined = || profile.samples.iter().filter(needs_one);
    let missed = joined().filter(|sample| sample.end == End::NoRegisters).count() as u64;
    let message = format!(
        "{} of {} samples that needed a joined user stack have none (`no-registers`): they come from \
         preemptions, page faults, or calls and waits that the fallback does not cover.\n\
         The kernel patch covers them all: see `stackwire doctor {}`.",
        units::count(missed),
        units::count(joined().count() as u64),
        profile.metadata.target
    );
    (missed > 0).then(|| Warning::new(WarningCode::StacksNotJoined, message))
}

#[cfg(test)]
mod tests {
    use stackwire_profile::{Event, LossCause, StackId, Thread};

    use super::*;

    const MS: u64 = 1_000_000;
    const ROLES: [Role; 5] = [
        Role::Joined,
        Role::SyscallEntry,
        Role::SyscallExit,
        Role::ScheduleCall,
        Role::BlockedRead,
    ];

    /// Takes each sample's role and time in ms. Gives the time of each switch's donor.
    fn donors(samples: &[(Role, u64)], gap: Option<(u64, u64)>) -> Vec<Option<u64>> {
        donors_in(Profile::default(), samples, gap)
    }

    /// The profile's payload, if any, is the `prev_state` of every switch.
    fn donors_in(
        mut profile: Profile,
        samples: &[(Role, u64)],
        gap: Option<(u64, u64)>,
    ) -> Vec<Option<u64>> {
        let format = "field:long prev_state; offset:0; size:4; signed:1;".to_string();
        let switch = Event {
            name: "sched:sched_switch".into(),
            format: Some(format.into()),
            ..<_>::default()
        };
        profile.metadata.events = ROLES.map(|role| Event { role, ..switch.clone() }).into();
        profile.threads.push(Thread { pid: 1, tid: 1, comm: "app".into() });
        let gap = gap.map(|(from, to)| Gap {
            from_ns: from * MS,
            to_ns: to * MS,
            cpu: None,
            cause: LossCause::Ring,
            samples: 1,
        });
        profile.gaps.extend(gap);
        profile.samples.extend(samples.iter().map(|&(role, ms)| Sample {
            offset_ns: ms * MS,
            period: 2 * MS,
            thread: 0,
            event: ROLES.iter().position(|&other| other == role).unwrap() as u16,
            cpu: 0,
            kernel_stack: StackId::EMPTY,
            user_stack: StackId(ms as u32),
            end: End::Complete,
            stack_source: StackSource::Sampled,
            context: None,
            count: 1,
            payload_start: 0,
            payload_len: profile.payloads.len() as u16,
        }));
        join(&mut profile);
        profile
            .samples
            .iter()
            .map(|sample| (sample.end == End::Complete).then_some(sample.user_stack.0.into()))
            .collect()
    }

    #[test]
    fn a_system_calls_stack_holds_until_it_returns() {
        let samples = [
            (Role::SyscallEntry, 1),
            (Role::Joined, 2),
            (Role::Joined, 3),
            (Role::SyscallExit, 4),
            (Role::Joined, 5),
        ];
        assert_eq!(donors(&samples, None), [Some(1), Some(1), None]);
    }

    #[test]
    fn nothing_is_joined_across_lost_samples() {
        assert_eq!(donors(&[(Role::SyscallEntry, 1), (Role::Joined, 9)], Some((3, 4))), [None]);
    }

    #[test]
    fn a_call_of_schedule_serves_one_switch() {
        assert_eq!(
            donors(&[(Role::ScheduleCall, 1), (Role::Joined, 2), (Role::Joined, 3)], None),
            [Some(1), None]
        );
    }

    #[test]
    fn a_second_switch_shares_the_call_only_if_it_must_be_from_schedule() {
        let second = |kernel: &str, skips_cpus, state: u32| {
            let metadata = Metadata { kernel: kernel.into(), skips_cpus, ..<_>::default() };
            let profile =
                Profile { metadata, payloads: state.to_le_bytes().into(), ..<_>::default() };
            let samples = [(Role::ScheduleCall, 1), (Role::Joined, 2), (Role::Joined, 30)];
            donors_in(profile, &samples, None)[1]
        };
        assert_eq!(second("4.14.0-xilinx", false, 0), Some(1));
        assert_eq!(second("6.1.0", false, 0x100), None);
        assert_eq!(second("6.1.0", true, 0), None);
        assert_eq!(second("3.14.52", false, 0), None);
        assert_eq!(second("", false, 0), None);
    }

    #[test]
    fn a_read_that_overlaps_the_next_switch_is_not_believed() {
        let samples =
            [(Role::Joined, 1), (Role::BlockedRead, 5), (Role::Joined, 6), (Role::BlockedRead, 15)];
        assert_eq!(donors(&samples, None), [None, Some(15)]);
    }
}
