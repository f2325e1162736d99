//! A serial cable between a pseudo-terminal and a guest's UART.
//!
//! QEMU ignores the baud rate, so this paces the bytes. It can also damage them, from a seed.

use anyhow::{Result, bail};
use serial2::SerialPort;
use std::collections::VecDeque;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const STEP: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Cable {
    /// The board's. At any other rate, each end gets garbage.
    pub baud: u32,
    /// One byte in so many is flipped, dropped or joined by another, in each direction.
    pub damage_one_in: Option<u64>,
    pub seed: u64,
    /// The board takes so many bytes a second, after a FIFO of 32, and drops the rest.
    pub board_input_rate: Option<u32>,
    /// The board drops what goes beyond this length in a line of text.
    pub longest_line: Option<usize>,
    pub is_plugged_in: bool,
}

impl Default for Cable {
    fn default() -> Self {
        Self {
            baud: 115_200,
            damage_one_in: None,
            seed: 1,
            board_input_rate: None,
            longest_line: Some(500),
            is_plugged_in: true,
        }
    }
}

/// Dropping it unplugs the port.
pub struct Relay {
    device: PathBuf,
    state: Arc<Mutex<State>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

struct State {
    cable: Cable,
    random: u64,
    to_board: Direction,
    to_host: Direction,
    /// Room in the board's FIFO.
    fifo_room: f64,
    column: usize,
    damaged: u64,
    from_board: u64,
    typed: Vec<u8>,
    planned_noise: VecDeque<(&'static str, u8)>,
}

#[derive(Default)]
struct Direction {
    waiting: VecDeque<u8>,
    /// Bytes that the line has had time for.
    credit: f64,
}

impl Relay {
    /// For a guest's shell: a kernel message every second, until `kill $(cat /tmp/chatter)`.
    pub const CHATTER: &str = "while sleep 1; do echo '<0>fpga0: link is up' >/dev/kmsg; done \
                               </dev/null >/dev/null 2>&1 & echo $! >/tmp/chatter";
    pub const HIDE_TOOLS: &str = "cd /bin && rm -f base64 gzip gunzip zcat stty unxz /usr/bin/unxz";
    pub const RESTORE_TOOLS: &str = "/bin/busybox --install -s /bin; ln -sf xz /usr/bin/unxz";

    /// `console` is a Unix socket, such as [`super::Guest::console_socket`].
    pub fn start(console: &Path, cable: Cable) -> Result<Self> {
        Self::to(UnixStream::connect(console)?, cable)
    }

    pub fn to(board: UnixStream, cable: Cable) -> Result<Self> {
        let (mut host, far_end) = SerialPort::pair()?;
        let device = std::fs::read_link(format!("/proc/self/fd/{}", far_end.as_raw_fd()))?;
        let mut settings = far_end.get_configuration()?;
        settings.set_raw();
        settings.set_baud_rate(cable.baud)?;
        far_end.set_configuration(&settings)?;
        host.set_read_timeout(Duration::ZERO)?;
        host.set_write_timeout(Duration::ZERO)?;
        board.set_nonblocking(true)?;
        let (to_board, to_host, fifo_room, column, damaged, typed) = Default::default();
        let random = cable.seed;
        let state = State {
            cable,
            random,
            to_board,
            to_host,
            fifo_room,
            column,
            damaged,
            from_board: 0,
            typed,
            planned_noise: VecDeque::new(),
        };
        let (state, stop) = (Arc::new(Mutex::new(state)), Arc::new(AtomicBool::new(false)));
        let (shared, stopped) = (state.clone(), stop.clone());
        let thread = std::thread::spawn(move || carry(&host, &far_end, &board, &shared, &stopped));
        Ok(Self { device, state, stop, thread: Some(thread) })
    }

    pub fn device(&self) -> &Path {
        &self.device
    }

    /// The target for `stackwire`.
    pub fn target(&self) -> String {
        format!("serial:{}", self.device.display())
    }

    pub fn change(&self, change: impl FnOnce(&mut Cable)) {
        change(&mut lock(&self.state).cable);
    }

    /// Puts text ahead of what the board has queued, as the kernel does with its messages.
    pub fn interject(&self, text: &str) {
        let waiting = &mut lock(&self.state).to_host.waiting;
        text.bytes().rev().for_each(|byte| waiting.push_front(byte));
    }

    /// Adds a byte of noise where the host next types `text`, once all noise planned earlier has come.
    pub fn plan_noise(&self, text: &'static str, noise: u8) {
        lock(&self.state).planned_noise.push_back((text, noise));
    }

    pub fn has_planned_noise(&self) -> bool {
        !lock(&self.state).planned_noise.is_empty()
    }

    /// Types at the board, as a person would.
    pub fn type_line(&self, line: &str) {
        lock(&self.state).to_board.waiting.extend(line.bytes().chain([b'\r']));
        std::thread::sleep(Duration::from_secs(1));
    }

    /// The output of `command`, typed at the console's shell after an Enter or two.
    pub fn run(&self, command: &str) -> Result<String> {
        let port = SerialPort::open(&self.device, lock(&self.state).cable.baud)?;
        let (mut heard, mut buffer, start) = (String::new(), [0; 4096], Instant::now());
        while start.elapsed() < PATIENCE {
            port.write_all(format!("\r\recho \"<$({command})>\"$((6*7))\r").as_bytes())?;
            while let Ok(count @ 1..) = port.read(&mut buffer) {
                heard += &String::from_utf8_lossy(&buffer[..count]);
                if let Some((before, _)) = heard.split_once(">42\r\n") {
                    return Ok(before.rsplit('<').next().unwrap_or_default().into());
                }
            }
        }
        bail!("no shell answers on the console:\n{heard}")
    }

    pub fn bytes_to_host(&self) -> u64 {
        lock(&self.state).from_board
    }

    pub fn damaged_bytes(&self) -> u64 {
        lock(&self.state).damaged
    }

    /// What the host has sent since this was last asked.
    pub fn take_typed(&self) -> Vec<u8> {
        std::mem::take(&mut lock(&self.state).typed)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn carry(
    host: &SerialPort,
    far_end: &SerialPort,
    mut board: &UnixStream,
    state: &Mutex<State>,
    stop: &AtomicBool,
) {
    let (mut buffer, mut last) = ([0; 1 << 16], Instant::now());
    let mut for_board = Vec::new();
    while !stop.load(Ordering::Relaxed) {
        let from_board = board.read(&mut buffer).unwrap_or(0);
        let mut state = lock(state);
        let seconds = std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
        let host_baud = far_end.get_configuration().and_then(|settings| settings.get_baud_rate());
        let is_garbled = host_baud.is_ok_and(|baud| baud != state.cable.baud);
        let (to_board, to_host) = state.advance(seconds, is_garbled);
        state.to_host.waiting.extend(&buffer[..from_board]);
        state.from_board += from_board as u64;
        let from_host = host.read(&mut buffer).unwrap_or(0);
        buffer[..from_host].iter().for_each(|&byte| state.take_from_host(byte));
        drop(state);
        // With no one reading the port, what does not fit is lost, as on a real one.
        if !to_host.is_empty() {
            let _ = host.write(&to_host);
        }
        for_board.extend(to_board);
        if !for_board.is_empty() {
            for_board.drain(..board.write(&for_board).unwrap_or(0));
        }
        std::thread::sleep(STEP);
    }
}

impl Direction {
    fn advance(&mut self, bytes: f64) -> Vec<u8> {
        self.credit += bytes;
        let count = self.waiting.len().min(self.credit as usize);
        // An idle line saves nothing up.
        self.credit = if count == self.waiting.len() { 0.0 } else { self.credit - count as f64 };
        self.waiting.drain(..count).collect()
    }
}

impl State {
    fn take_from_host(&mut self, byte: u8) {
        self.to_board.waiting.push_back(byte);
        self.typed.push(byte);
        let due =
            self.planned_noise.pop_front_if(|(text, _)| self.typed.ends_with(text.as_bytes()));
        self.to_board.waiting.extend(due.map(|(_, noise)| noise));
    }

    /// What arrives at the board and at the host in so many seconds.
    fn advance(&mut self, seconds: f64, is_garbled: bool) -> (Vec<u8>, Vec<u8>) {
        let bytes = seconds * f64::from(self.cable.baud) / 10.0;
        let (to_board, to_host) = (self.to_board.advance(bytes), self.to_host.advance(bytes));
        let mut to_board = self.damage(to_board, is_garbled);
        if let Some(rate) = self.cable.board_input_rate {
            self.fifo_room = self.fifo_room.min(32.0) + seconds * f64::from(rate);
            to_board.truncate(self.fifo_room as usize);
            self.fifo_room -= to_board.len() as f64;
        }
        to_board.retain(|&byte| {
            let is_text = byte.is_ascii() && !byte.is_ascii_control();
            self.column = if is_text { self.column + 1 } else { 0 };
            self.cable.longest_line.is_none_or(|longest| self.column <= longest)
        });
        (to_board, self.damage(to_host, is_garbled))
    }

    fn damage(&mut self, bytes: Vec<u8>, is_garbled: bool) -> Vec<u8> {
        let mut arrived = Vec::new();
        for byte in bytes {
            if !self.cable.is_plugged_in {
                continue;
            } else if is_garbled {
                arrived.push([0, 0x80, 0xe0, 0xf8, 0xfe, b'x'][self.below(6) as usize]);
            } else if self.cable.damage_one_in.is_some_and(|one_in| self.below(one_in) == 0) {
                self.damaged += 1;
                match self.below(3) {
                    0 => arrived.push(byte ^ 1 << self.below(8)),
                    1 => arrived.extend([self.below(256) as u8, byte]),
                    _ => {}
                }
            } else {
                arrived.push(byte);
            }
        }
        arrived
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.random >> 33) % limit
    }
}
