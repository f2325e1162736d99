use stackwire_profile::spans::SpanEnd::{self, Left, Seen};
use stackwire_profile::{Location, ModuleId, Via};
use stackwire_stream::call::{Frame, Hit, Probe, Step};

use super::*;

const INSIDE: u64 = 0x1010;
const CALLER: u64 = 0x2468;
const SP: u64 = 0x80_0000;

/// Each thing that happens takes a nanosecond, and the first is at 1.
#[derive(Default)]
struct Story {
    calls: Calls,
    now: u64,
    tid: u32,
}

impl Story {
    fn hit(&mut self, probe: Probe, sp: u64, returns_to: u64) -> &mut Self {
        self.now += 1;
        let frame = Frame { pid: 1, goroutine: 0, position: sp, function: 0 };
        let hit = Hit { frame, pc: 0, sp, entry_sp: sp, returns_to };
        self.calls.hit(
            &probe,
            &hit,
            Occasion { event: 0, tid: self.tid, thread: 0, now: self.now },
        );
        self
    }

    fn enter(&mut self, sp: u64) -> &mut Self {
        self.hit(Probe { is_entry: true, ..Probe::default() }, sp, CALLER)
    }

    fn step(&mut self, step: Step, sp: u64) -> &mut Self {
        self.hit(Probe { step, ..Probe::default() }, sp, CALLER)
    }

    /// Its stack has `depth` calls of the timed function.
    fn sample(&mut self, sp: u64, depth: usize) -> &mut Self {
        self.now += 1;
        let frame = |address| Location {
            module: ModuleId(0),
            address,
            is_return_address: true,
            via: Via::Analysis,
        };
        let stack = Vec::from_iter([INSIDE, CALLER].repeat(depth).into_iter().map(frame));
        let code = Vec::from_iter(Some(0x1000..0x1100));
        self.calls.sample((self.tid, sp, self.now), &stack, true, |_| &code);
        self
    }

    #[track_caller]
    fn ends_with(&mut self, spans: &[(u64, u64, SpanEnd)], unended: u64) {
        assert_eq!(self.calls.forget().len() as u64, unended);
        let mut found =
            Vec::from_iter(self.calls.ended.iter().map(|it| (it.from_ns, it.to_ns, it.ending)));
        found.sort_by_key(|span| span.0);
        assert_eq!(found, spans);
    }
}

#[test]
fn coroutines_end_in_any_order_and_on_any_thread() {
    let mut story = Story::default();
    story.enter(SP).enter(2 * SP).calls.end_thread(0);
    story.tid = 7;
    story
        .step(Step::Return, SP)
        .step(Step::Return, 2 * SP)
        .ends_with(&[(1, 3, Seen), (2, 4, Seen)], 0);
}

#[test]
fn a_call_that_threw_ends_at_its_last_sample_and_not_at_the_next_return() {
    let mut story = Story::default();
    story.enter(SP).sample(SP - 64, 1).sample(SP - 64, 0).enter(SP).step(Step::Return, SP);
    story.ends_with(&[(1, 2, Left), (4, 5, Seen)], 0);
}

#[test]
fn a_go_call_lasts_until_its_own_panic_and_no_later_one() {
    let mut story = Story::default();
    story
        .enter(SP)
        .step(Step::Panic, SP - 64)
        .step(Step::Panic, SP - 64)
        .ends_with(&[(1, 2, Left)], 0);
}

#[test]
fn a_loop_to_the_entry_is_no_new_call_unless_it_was_not_taken() {
    let mut story = Story::default();
    story.enter(SP).step(Step::Loop, SP).enter(SP).step(Step::Loop, SP).step(Step::Onward, SP);
    story.enter(SP).step(Step::Return, SP).ends_with(&[(1, 5, Left), (6, 7, Seen)], 0);
}

#[test]
fn samples_of_an_outer_call_do_not_lengthen_the_inner_ones_that_threw() {
    let mut story = Story::default();
    story.enter(SP).enter(SP - 64).sample(SP - 200, 2).sample(SP - 200, 1).step(Step::Return, SP);
    story.ends_with(&[(1, 5, Seen), (2, 3, Left)], 0);
}

#[test]
fn the_return_of_a_tail_callee_that_another_has_called_ends_no_span() {
    let shared = Probe { step: Step::Return, is_shared: true, ..Probe::default() };
    let mut story = Story::default();
    story.enter(SP).hit(shared, SP, CALLER).enter(SP).hit(shared, SP, CALLER + 8);
    story.ends_with(&[(1, 2, Seen), (3, 3, Left)], 0);
}

#[test]
fn a_call_that_is_under_way_at_the_end_makes_no_span() {
    let mut story = Story::default();
    story.step(Step::Return, SP).enter(SP).sample(SP - 64, 1).sample(SP / 2, 0).ends_with(&[], 1);
}

#[test]
fn a_tail_call_out_of_the_probed_code_ends_the_span_and_says_so() {
    let mut story = Story::default();
    story.enter(SP).step(Step::Jump, SP).enter(SP).step(Step::Return, SP);
    let ends = Vec::from_iter(story.calls.ended.iter().map(|it| (it.to_ns, it.ending)));
    assert_eq!(ends, [(2, SpanEnd::Jumped), (4, Seen)]);
}
