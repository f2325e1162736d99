//! A serial port, or the same behind a console server.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serial2::{SerialPort, Settings};
use stackwire_protocol::line::HANG_UP;

use crate::interrupt::OnQuit;
use crate::terminal;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const WRITE_LIMIT: Duration = Duration::from_secs(60);
/// The smallest FIFO that a UART has.
const BURST: usize = 16;
const MAX_SLOWDOWN: u32 = 32;
const ENOTTY: i32 = 25;

pub enum Event {
    Heard(Vec<u8>),
    Closed(String),
    /// From the rest of the program, once the agent runs.
    Send(Vec<u8>),
    Finish,
}

/// None once nothing more may be typed.
type Output = Arc<Mutex<Option<Box<dyn Write + Send>>>>;

pub struct Port {
    /// The target, for messages.
    pub name: String,
    pub baud: u32,
    pub events: Receiver<Event>,
    pub sender: Sender<Event>,
    output: Output,
    /// How many times slower than the line we type.
    slowdown: u32,
    /// Set while something of ours runs on the console.
    on_quit: Option<OnQuit>,
}

impl Port {
    pub fn open(device: &str, baud: u32, name: String) -> Result<Self> {
        let failure = |error| explain(device, &error);
        if let Some(user) = other_user(Path::new(device)) {
            bail!(busy(device, &user));
        }
        // Its other settings stay as they are until we know that it is free.
        let mut port = SerialPort::open(device, keep_lines_up).map_err(failure)?;
        let lock = File::from(port.as_fd().try_clone_to_owned()?).try_lock();
        if let Err(TryLockError::WouldBlock) = lock {
            bail!(busy(device, "another program"));
        }
        let mut settings = port.get_configuration().map_err(failure)?;
        settings.set_raw();
        settings
            .set_baud_rate(baud)
            .and_then(|()| port.set_configuration(&settings))
            .map_err(|error| anyhow!("cannot set {device} to {baud} baud: {error}"))?;
        port.discard_buffers().map_err(failure)?;
        port.set_write_timeout(WRITE_LIMIT)?;
        Ok(Self::new(port.try_clone()?, port, baud, name))
    }

    pub fn dial(address: &str, baud: u32, name: String) -> Result<Self> {
        let connect = || {
            let mut last = Err(ErrorKind::AddrNotAvailable.into());
            for address in address.to_socket_addrs()? {
                last = last.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_LIMIT));
            }
            last
        };
        let socket = connect().map_err(|error: io::Error| {
            anyhow!(
                "cannot reach {name}: {error}\nCheck the address, and that the console server runs."
            )
        })?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(WRITE_LIMIT))?;
        Ok(Self::new(socket.try_clone()?, socket, baud, name))
    }

    fn new(
        mut input: impl Read + Send + 'static,
        output: impl Write + Send + 'static,
        baud: u32,
        name: String,
    ) -> Self {
        let (sender, events) = channel();
        let report = sender.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            let why = loop {
                match input.read(&mut buffer) {
                    Ok(0) => break "the port has closed".into(),
                    Ok(count) if report.send(Event::Heard(buffer[..count].into())).is_ok() => {}
                    Ok(_) => return,
                    Err(error) => match error.kind() {
                        ErrorKind::TimedOut | ErrorKind::Interrupted | ErrorKind::WouldBlock => {}
                        _ => break format!("the port has closed ({error})"),
                    },
                }
            };
            let _ = report.send(Event::Closed(why));
        });
        let output: Output = Arc::new(Mutex::new(Some(Box::new(output))));
        Self { name, baud, events, sender, output, slowdown: 1, on_quit: None }
    }

    /// A port that is gone takes it without complaint: reading says why.
    pub fn write(&self, bytes: &[u8]) {
        let burst = if self.slowdown == 1 { 16 * BURST } else { BURST };
        for part in bytes.chunks(burst) {
            if let Some(output) = &mut *self.output.lock().unwrap_or_else(PoisonError::into_inner) {
                let _ = output.write_all(part);
            }
            if self.slowdown > 1 {
                std::thread::sleep(self.time_of(part.len()) * self.slowdown);
            }
        }
    }

    /// How long so many bytes take on the line.
    pub fn time_of(&self, bytes: usize) -> Duration {
        Duration::from_secs_f64(bytes as f64 * 10.0 / f64::from(self.baud))
    }

    /// False if typing is at its slowest already.
    pub fn slow_down(&mut self) -> bool {
        if self.slowdown == 1 {
            terminal::say("The console drops input, so stackwire types more slowly.");
        }
        let before = self.slowdown;
        self.slowdown = (before * 2).min(MAX_SLOWDOWN);
        self.slowdown > before
    }

    /// From now on, any end of this program first hands the console back to its shell.
    pub fn occupy(&mut self) {
        let output = self.output.clone();
        self.on_quit.get_or_insert_with(|| OnQuit::new(move || hang_up(&output)));
    }

    /// Nothing of ours runs on the console any more, or typing there could do harm.
    pub fn release(&mut self) {
        self.output.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        if self.on_quit.is_some() {
            hang_up(&self.output);
        }
    }
}

/// It ends the agent and our shell loop alike. It goes twice, because one byte may be damaged.
fn hang_up(output: &Output) {
    if let Some(mut output) = output.lock().unwrap_or_else(PoisonError::into_inner).take() {
        let _ = output.write_all(&HANG_UP.repeat(2));
    }
}

/// Otherwise closing the port drops DTR and RTS, which some boards have wired to their reset.
fn keep_lines_up(mut settings: Settings) -> io::Result<Settings> {
    settings.as_termios_mut().c_cflag &= !libc::HUPCL;
    Ok(settings)
}

fn busy(device: &str, user: &str) -> String {
    format!("{device} is in use by {user}. Close that, and try again.")
}

fn explain(device: &str, error: &io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::NotFound => {
            let ports = SerialPort::available_ports().unwrap_or_default();
            let mut ports: Vec<_> = ports.iter().map(|port| port.display().to_string()).collect();
            ports.sort();
            let ports = if ports.is_empty() { "none".into() } else { ports.join(", ") };
            anyhow!("there is no serial port {device}. Check the cable. This machine has: {ports}")
        }
        ErrorKind::PermissionDenied => anyhow!(
            "you have no permission to use {device}.\n\
             Join the group that owns it, as in `sudo usermod -aG dialout $USER`, and log in again."
        ),
        ErrorKind::ResourceBusy => anyhow!(busy(device, "another program")),
        _ if error.raw_os_error() == Some(ENOTTY) => anyhow!("{device} is not a serial port"),
        _ => anyhow!("cannot open {device}: {error}"),
    }
}

/// A terminal program that has the port, which would take half of what the board says.
fn other_user(device: &Path) -> Option<String> {
    let device = device.canonicalize().ok()?;
    let lock = Path::new("/var/lock").join(format!("LCK..{}", device.file_name()?.display()));
    let locker = fs::read_to_string(lock).ok().and_then(|text| text.trim().parse::<u32>().ok());
    let has_it_open = |pid: &u32| {
        let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        files.filter_map(|file| fs::read_link(file.path()).ok()).any(|file| file == device)
    };
    // Whatever serves a pseudo-terminal may keep it open without reading from it.
    let is_real = device.starts_with("/dev") && device.to_string_lossy().contains("tty");
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().filter(|_| is_real);
    let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    locker.into_iter().chain(pids.filter(has_it_open)).find_map(|pid| {
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
        Some(format!("{} (pid {pid})", name.trim()))
    })
}
