//! The host's end of the line protocol, on a thread of its own.
//!
//! It speaks only while it hears the agent. So it is quiet by the time a board that was reset
//! reaches its boot loader, where any key would stop the boot.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use stackwire_protocol::line::{self, Endpoint, HANG_UP, Side};
use stackwire_protocol::wire::GREETING;

use super::port::{Event, Port};
use super::stray::{self, Piece, Sifter};
use super::typist::GONE;
use crate::link::{Carrier, Connection, Traits};

/// After a sign of a reboot, this much silence proves it.
const REBOOT_LIMIT: Duration = Duration::from_secs(2);
/// Longer than the agent takes to end a command that ignores SIGTERM.
const EXIT_PATIENCE: Duration = Duration::from_secs(8);
const HANG_UP_INTERVAL: Duration = Duration::from_secs(1);
const MAKE_IT_CLEAN: &str = "The line must carry all 8 bits unchanged.";

/// The agent must be running.
pub fn open(port: Port) -> Result<Connection> {
    let (sender, baud, name) = (port.sender.clone(), port.baud, port.name.clone());
    let (deliver, delivered) = channel();
    let state = Arc::<State>::default();
    let pump = Pump::new(port, state.clone());
    let thread = Some(std::thread::spawn(move || pump.run(deliver)));
    let carrier = Line { baud, state, sender: sender.clone(), thread };
    let mut reader = Reader { delivered, rest: io::Cursor::default() };
    let mut greeting = [0; GREETING.len()];
    if reader.read_exact(&mut greeting).is_err() || greeting != GREETING {
        bail!("the agent on {name} did not start: {}", carrier.last_words());
    }
    Ok(Connection {
        reader: Box::new(reader),
        writer: Box::new(Writer(sender)),
        carrier: Box::new(carrier),
    })
}

#[derive(Default)]
struct State {
    /// Without kernel messages.
    received_bytes: AtomicU64,
    last_words: OnceLock<String>,
}

struct Pump {
    port: Port,
    state: Arc<State>,
    endpoint: Endpoint,
    sifter: Sifter,
    tick: Duration,
    start: Instant,
    heard_at: Instant,
    /// A line that told of a reboot, if no frame has come since.
    reboot_sign: Option<String>,
    /// When the agent was last told to end.
    hung_up_at: Option<Instant>,
}

impl Pump {
    fn new(port: Port, state: Arc<State>) -> Self {
        let (tick_ms, now) = (line::tick_ms(port.baud), Instant::now());
        Self {
            port,
            state,
            endpoint: Endpoint::new(Side::Host, tick_ms),
            sifter: Sifter::default(),
            tick: Duration::from_millis(tick_ms),
            start: now,
            heard_at: now,
            reboot_sign: None,
            hung_up_at: None,
        }
    }

    fn run(mut self, deliver: Sender<Vec<u8>>) {
        let why = loop {
            let step = self.step();
            if !self.endpoint.incoming.is_empty() {
                let _ = deliver.send(std::mem::take(&mut self.endpoint.incoming));
            }
            if let Err(why) = step {
                break why;
            }
        };
        let _ = self.state.last_words.set(match self.reboot_sign.take() {
            Some(sign) => format!("the board rebooted or crashed. It said: {}", sign.trim()),
            None => why,
        });
        // An agent that is still there ends by itself, since it hears no more.
        self.port.release();
    }

    /// The error says why the stream has ended.
    fn step(&mut self) -> Result<(), String> {
        let mut events = Vec::from_iter(self.port.events.recv_timeout(self.tick / 2));
        if events.is_empty() {
            self.sifter.flush().into_iter().try_for_each(|piece| self.take(piece))?;
        }
        events.extend(self.port.events.try_iter());
        events.into_iter().try_for_each(|event| self.handle(event))?;
        let silence = self.heard_at.elapsed();
        let limit = match (&self.reboot_sign, self.hung_up_at) {
            (Some(_), _) => REBOOT_LIMIT,
            (None, Some(_)) => EXIT_PATIENCE,
            (None, None) => Duration::from_millis(line::SILENCE_LIMIT_MS),
        };
        if silence > limit {
            return Err(format!(
                "the line has been silent for {} s. Check the cable, and whether the board hangs.",
                limit.as_secs()
            ));
        }
        if self.endpoint.is_stuck() {
            self.hang_up();
            return Err(format!("the same bytes are damaged each time. {MAKE_IT_CLEAN}"));
        }
        let is_listening =
            self.reboot_sign.is_none() && silence < self.tick * (line::KEEP_ALIVE_TICKS as u32 + 2);
        match self.hung_up_at {
            None if is_listening => {
                let mut frames = Vec::new();
                self.endpoint.speak(&mut frames, self.start.elapsed().as_millis() as u64);
                self.port.write(&frames);
            }
            Some(then) if self.heard_at > then + HANG_UP_INTERVAL => self.hang_up(),
            _ => {}
        }
        Ok(())
    }

    fn hang_up(&mut self) {
        self.port.write(&HANG_UP);
        self.hung_up_at = Some(Instant::now());
    }

    fn handle(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Heard(bytes) => {
                self.state.received_bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
                self.sifter.add(&bytes).into_iter().try_for_each(|piece| self.take(piece))?;
            }
            Event::Closed(why) => {
                self.sifter.flush().into_iter().try_for_each(|piece| self.take(piece))?;
                return Err(why);
            }
            Event::Send(bytes) => self.endpoint.outgoing.extend(bytes),
            Event::Finish if self.reboot_sign.is_some() => return Err(String::new()),
            Event::Finish => self.hang_up(),
        }
        Ok(())
    }

    fn take(&mut self, piece: Piece) -> Result<(), String> {
        match piece {
            Piece::Frame(body) => {
                (self.heard_at, self.reboot_sign) = (Instant::now(), None);
                self.endpoint.hear(&body, self.start.elapsed().as_millis() as u64);
            }
            Piece::Line(line) if line.contains(GONE) => {
                return Err(format!(
                    "the agent has ended: it was killed, or its bytes or ours do not get through. {MAKE_IT_CLEAN}"
                ));
            }
            Piece::Line(line) => {
                stray::show(&line);
                let bytes = &self.state.received_bytes;
                let less = bytes.load(Ordering::Relaxed).saturating_sub(line.len() as u64);
                bytes.store(less, Ordering::Relaxed);
                if stray::tells_of_reboot(&line) {
                    self.reboot_sign.get_or_insert(line);
                }
            }
        }
        Ok(())
    }
}

struct Line {
    baud: u32,
    state: Arc<State>,
    sender: Sender<Event>,
    thread: Option<JoinHandle<()>>,
}

impl Carrier for Line {
    fn traits(&self) -> Traits {
        // A byte has a start bit and a stop bit.
        Traits { bytes_per_second: Some(self.baud / 10), ..Traits::default() }
    }

    fn last_words(&self) -> String {
        self.state.last_words.get().cloned().unwrap_or("the agent's words make no sense".into())
    }

    fn received_bytes(&self) -> Option<u64> {
        Some(self.state.received_bytes.load(Ordering::Relaxed))
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let _ = self.sender.send(Event::Finish);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Reader {
    delivered: Receiver<Vec<u8>>,
    rest: io::Cursor<Vec<u8>>,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.rest.position() == self.rest.get_ref().len() as u64 {
            self.rest = io::Cursor::new(self.delivered.recv().unwrap_or_default());
        }
        self.rest.read(buffer)
    }
}

struct Writer(Sender<Event>);

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(Event::Send(bytes.into())).map_err(|_| io::ErrorKind::NotConnected)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
