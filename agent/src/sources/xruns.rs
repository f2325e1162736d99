//! ALSA's underruns and overruns, as the `ioctl` calls of programs show them.
//!
//! A transfer or a query fails with EPIPE after an xrun. A program that maps its buffer reads the
//! state in place of that, so only its recovery shows: the kernel refuses to prepare a stream that
//! runs, so one that was started, never stopped and then prepared has stopped by itself.

use nix::libc::{EPIPE, ESTRPIPE};
use stackwire_protocol::flight::SoundCalls;
use stackwire_stream::kind::{Kind, direction};
use stackwire_stream::record::{Cause, Sample, SideBand, SideBandKind};

use crate::capture::source::{Opened, Origin, Phase, Setup, Source, opened};
use crate::capture::stream::Stream;
use crate::extras::wanted::wanted;

/// Beyond so many devices or unfinished calls, the oldest is forgotten.
const MAX_KNOWN: usize = 64;
/// A stream whose start was not seen is taken to run after so many queries.
const QUERIES_TO_RUN: u8 = 8;

#[derive(Clone, Copy, PartialEq)]
enum Request {
    Query,
    Write,
    Read,
    Prepare,
    Start,
    Stop,
}

impl Request {
    /// The commands of `sound/asound.h`. Their sizes differ between ABIs, and are left out.
    fn of(command: u32, argument: u32) -> Option<Self> {
        let has_data = command >> 30 != 0;
        Some(match if has_data { command & 0xffff } else { command } {
            // STATUS, DELAY, HWSYNC, SYNC_PTR and STATUS_EXT; REWIND and FORWARD
            0x4120..=0x4124 | 0x4146 | 0x4149 => Self::Query,
            0x4150 | 0x4152 => Self::Write,
            0x4151 | 0x4153 => Self::Read,
            0x4140 => Self::Prepare,
            0x4142 => Self::Start,
            // PAUSE also ends a pause.
            0x4145 if argument == 0 => Self::Start,
            // HW_PARAMS and HW_FREE; DROP, DRAIN and PAUSE
            0x4111 | 0x4112 | 0x4143..=0x4145 => Self::Stop,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy)]
struct Call {
    tid: u32,
    descriptor: u32,
    request: Request,
    time: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Unknown,
    Stopped,
    Running,
    /// Its xrun is counted, and it is not prepared yet.
    Failed,
}

#[derive(Clone, Copy, Default)]
struct Device {
    pid: u32,
    descriptor: u32,
    /// The thread that made the latest call.
    tid: u32,
    state: State,
    queries: u8,
    direction: u8,
    latest: u64,
    /// The longest recent time without an entry or an exit. Calls still succeed between a stall
    /// and the one that fails, so the last good call does not tell when the stall began.
    stall: (u64, u64),
}

impl Device {
    fn touch(&mut self, time: u64) {
        let (from, to) = self.stall;
        // A stall is over once the thread has kept up for as long as it lasted.
        if time.saturating_sub(to) >= to.saturating_sub(from) {
            self.stall = (self.latest, time);
        }
        self.latest = time;
    }

    fn doubt(&mut self) {
        if self.state == State::Running {
            (self.state, self.queries) = (State::Unknown, 0);
        }
    }

    /// Says whether the call shows a new xrun.
    fn follow(&mut self, request: Request, result: i32) -> bool {
        let before = self.state;
        match request {
            Request::Write => self.direction = direction::PLAYBACK,
            Request::Read => self.direction = direction::CAPTURE,
            _ => {}
        }
        self.state = match request {
            Request::Stop => State::Stopped,
            _ if result == -ESTRPIPE => State::Stopped,
            // A start fails so if the buffer is empty.
            Request::Query | Request::Write | Request::Read if result == -EPIPE => State::Failed,
            _ if result < 0 => before,
            Request::Prepare => State::Stopped,
            Request::Query if before != State::Unknown => before,
            Request::Query if self.queries < QUERIES_TO_RUN => {
                self.queries += 1;
                before
            }
            _ => State::Running,
        };
        let has_recovered = request == Request::Prepare && result == 0;
        self.state == State::Failed && before != State::Failed
            || has_recovered && before == State::Running
    }
}

struct Xruns {
    layout: &'static SoundCalls,
    calls: Vec<Call>,
    devices: Vec<Device>,
    found: Vec<(u64, SideBandKind)>,
}

pub fn open(_: &mut Setup) -> Opened {
    match wanted().flight.as_ref().and_then(|flight| flight.xruns.as_ref()) {
        Some(layout) => opened(Xruns::new(layout)),
        None => Ok(None),
    }
}

impl Source for Xruns {
    fn turn(&mut self, _: Phase, stream: &mut Stream) {
        for (time, note) in self.found.drain(..) {
            stream.side_band(time, SideBandKind::Trigger(Cause::Event(self.layout.exit)));
            stream.side_band(time, note);
        }
    }

    /// The calls themselves are not recorded.
    fn see_sample(&mut self, sample: &mut Sample, _: Origin, _: &mut Stream) -> bool {
        let is_ours = [self.layout.entry, self.layout.exit].contains(&sample.event);
        if is_ours {
            self.sample(sample);
        }
        !is_ours
    }

    fn see_side_band(&mut self, side_band: &SideBand, _: &mut Stream) {
        // A stop may be among what was lost.
        if side_band.kind.is_gap_in_events() {
            self.calls.clear();
            self.devices.iter_mut().for_each(Device::doubt);
        }
    }
}

impl Xruns {
    fn new(layout: &'static SoundCalls) -> Self {
        Self { layout, calls: Vec::new(), devices: Vec::new(), found: Vec::new() }
    }

    fn sample(&mut self, sample: &Sample) -> Option<()> {
        let Sample { pid, tid, time, .. } = *sample;
        let number =
            |at: u16| Some(u32::from_le_bytes(*sample.payload.get(at.into()..)?.first_chunk()?));
        let open = self.calls.iter().position(|call| call.tid == tid);
        let open = open.map(|at| self.calls.remove(at));
        if sample.event == self.layout.exit {
            return self.finish(open?, sample, number(self.layout.result)? as i32);
        }
        let [descriptor, command, argument] = self.layout.arguments;
        let request = Request::of(number(command)?, number(argument)?)?;
        let call = Call { tid, descriptor: number(descriptor)?, request, time };
        if self.calls.len() == MAX_KNOWN {
            self.calls.remove(0);
        }
        self.calls.push(call);
        let device =
            self.devices.iter_mut().find(|it| (it.pid, it.descriptor) == (pid, call.descriptor));
        device.map(|device| device.touch(time))
    }

    fn finish(&mut self, call: Call, exit: &Sample, result: i32) -> Option<()> {
        let (Call { tid, descriptor, request, .. }, Sample { pid, time, .. }) = (call, *exit);
        let known = self.devices.iter().position(|it| (it.pid, it.descriptor) == (pid, descriptor));
        let new = Device { pid, descriptor, latest: call.time, ..Device::default() };
        let oldest = (self.devices.len() == MAX_KNOWN).then_some(0);
        let gone = known.or(oldest).map(|at| self.devices.remove(at));
        let mut device = Device { tid, ..known.and(gone).unwrap_or(new) };
        let noticed = if request == Request::Prepare { call.time } else { time };
        device.touch(noticed);
        let mut is_new = device.follow(request, result);
        // Linked streams stop together, and a duplex program recovers both from one xrun.
        if is_new || request == Request::Stop {
            for other in self.devices.iter_mut().filter(|it| it.pid == pid) {
                is_new &= other.tid != tid || other.state != State::Failed;
                if other.tid == tid || request == Request::Stop {
                    other.doubt();
                }
            }
        }
        self.devices.push(device);
        let ago = |then: u64| time.saturating_sub(then);
        let numbers = [pid.into(), ago(noticed), ago(device.stall.0), device.direction.into()];
        is_new.then(|| self.found.push((time, Kind::XRUN.note_with(tid, &numbers, &[]))))
    }
}

#[cfg(test)]
mod tests {
    use stackwire_stream::kind::split_numbers;

    use super::*;

    const LAYOUT: SoundCalls = SoundCalls { entry: 0, exit: 1, arguments: [0, 4, 8], result: 0 };
    const SYNC: u32 = 0xc084_4123;
    const WRITE: u32 = 0x400c_4150;
    const PARAMETERS: u32 = 0xc25c_4111;
    const PREPARE: u32 = 0x4140;
    const START: u32 = 0x4142;
    const DROP: u32 = 0x4143;
    const DRAIN: u32 = 0x4144;

    /// Each call is a time, a descriptor, a command and a result. Gives when each stall began.
    fn stalls(calls: impl IntoIterator<Item = (u64, u32, u32, i32)>) -> Vec<u64> {
        let mut xruns = Xruns::new(&LAYOUT);
        for (time, descriptor, command, result) in calls {
            for (event, words) in [(0, [descriptor, command, 1]), (1, [result as u32; 3])] {
                let payload = &words.map(u32::to_le_bytes).concat();
                xruns.sample(&Sample { time, event, payload, ..Sample::default() });
            }
        }
        let since = |(time, note)| match note {
            SideBandKind::Note { bytes, .. } => time - split_numbers::<4>(&bytes).unwrap().0[2],
            other => panic!("{other:?}"),
        };
        xruns.found.into_iter().map(since).collect()
    }

    fn count(calls: &[(u32, u32, i32)]) -> usize {
        stalls(calls.iter().zip(1..).map(|(call, time)| (time, call.0, call.1, call.2))).len()
    }

    #[test]
    fn an_xrun_counts_once_and_dates_from_before_the_stall_although_later_calls_succeed() {
        let good = [10, 20, 30, 90, 91].map(|time| (time, 3, WRITE, 0));
        let bad = [(92, 3, WRITE, -EPIPE), (93, 3, SYNC, -EPIPE), (94, 3, PREPARE, 0)];
        assert_eq!(stalls(good.into_iter().chain(bad)), [30]);
    }

    #[test]
    fn a_duplex_program_that_maps_its_buffers_and_was_running_already_has_one_xrun() {
        let running = [(3, SYNC, 0), (4, SYNC, 0)].repeat(20);
        let restart = [(4, DROP, 0), (3, PREPARE, 0), (4, PREPARE, 0), (4, START, 0)];
        let recovery = [&[(3, PREPARE, 0), (4, PREPARE, 0)], &restart[..]].concat();
        assert_eq!(count(&[&running[..], &restart].concat()), 0);
        assert_eq!(count(&[&running[..], &recovery, &running, &recovery].concat()), 2);
    }

    #[test]
    fn starts_stops_suspends_and_other_drivers_errors_are_no_xruns() {
        let start = [(3, PARAMETERS, 0), (3, PREPARE, 0), (3, PREPARE, 0), (3, START, -EPIPE)];
        let pause = 0x4004_4145;
        for end in [(3, DROP, 0), (3, DRAIN, 0), (3, pause, 0), (3, WRITE, -ESTRPIPE)] {
            let rest = [(3, WRITE, 0), (3, PREPARE, -nix::libc::EBUSY), end, (3, PREPARE, 0)];
            assert_eq!(count(&[start, rest].concat()), 0, "{end:?}");
        }
        let usb_control = 0xc010_5500;
        assert_eq!(count(&[(5, usb_control, -EPIPE)]), 0);
    }
}
