//! Single-steps a program under qemu-user, through its gdb stub.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use stackwire_unwind::{Arch, Registers};
use tempfile::TempDir;

pub const SIGTRAP: u8 = 5;

pub struct Debugger {
    pub arch: Arch,
    /// Where the program's address 0 lies in the emulator.
    pub guest_base: u64,
    emulator: Child,
    link: BufReader<UnixStream>,
    memory: File,
    _folder: TempDir,
}

impl Debugger {
    /// Stops before the first instruction, which is the loader's if there is one.
    pub fn start(arch: Arch, sysroot: &Path, program: &Path, arguments: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("gdb");
        let (emulator, options, guest_base) = match arch {
            Arch::Arm => ("qemu-arm", ["-B", "0x100000000"], 1 << 32),
            _ => ("qemu-aarch64", ["-cpu", "max,pauth-impdef=on,sve=off"], 0),
        };
        let mut command = Command::new(emulator);
        command.args(options).arg("-L").arg(sysroot).arg("-g").arg(&socket);
        command.args(["-U", "LD_LIBRARY_PATH"]).arg(program).args(arguments).stdout(Stdio::null());
        let mut emulator = command.spawn().expect("qemu-user is installed");
        let link = loop {
            match UnixStream::connect(&socket) {
                Ok(link) => break BufReader::new(link),
                Err(_) => assert_eq!(emulator.try_wait().unwrap(), None, "qemu-user ended"),
            }
            std::thread::sleep(Duration::from_millis(5));
        };
        let memory = File::open(format!("/proc/{}/mem", emulator.id())).unwrap();
        Self { arch, guest_base, emulator, link, memory, _folder: folder }
    }

    fn ask(&mut self, request: &str) -> String {
        let checksum = request.bytes().fold(0u8, u8::wrapping_add);
        let packet = format!("${request}#{checksum:02x}");
        self.link.get_mut().write_all(packet.as_bytes()).unwrap();
        let mut reply = Vec::new();
        self.link.skip_until(b'$').unwrap();
        self.link.read_until(b'#', &mut reply).unwrap();
        self.link.read_exact(&mut [0; 2]).unwrap();
        // After its last reply the emulator may be gone.
        let _ = self.link.get_mut().write_all(b"+");
        reply.pop();
        String::from_utf8(reply).unwrap()
    }

    /// The signal that stopped the program, unless it ended.
    fn resume(&mut self, request: &str) -> Option<u8> {
        let reply = self.ask(request);
        reply.starts_with(['S', 'T']).then(|| u8::from_str_radix(&reply[1..3], 16).unwrap())
    }

    pub fn run_to_trap(&mut self) {
        assert_eq!(self.resume("c"), Some(SIGTRAP));
    }

    pub fn step(&mut self) -> Option<u8> {
        self.resume("s")
    }

    /// Enters the signal's handler, and runs its first instruction.
    pub fn deliver(&mut self, signal: u8) -> Option<u8> {
        self.resume(&format!("vCont;S{signal:02x}"))
    }

    /// The registers, and whether the code is Thumb.
    pub fn registers(&mut self) -> (Registers, bool) {
        let reply = self.ask("g");
        let digits = 2 * self.arch.word_size() as usize;
        let word = |text: &str| {
            u64::from_str_radix(text, 16).unwrap().swap_bytes() >> (64 - 4 * text.len())
        };
        let count = if self.arch == Arch::Arm { 16 } else { 33 };
        let values = (0..count).map(|index| word(&reply[index * digits..][..digits]));
        let registers = Registers::from_perf(self.arch, false, (1 << count) - 1, values);
        (registers, self.arch == Arch::Arm && word(&reply[reply.len() - 8..]) & 0x20 != 0)
    }

    pub fn read(&self, address: u64, size: u64) -> Vec<u8> {
        let mut bytes = vec![0; size as usize];
        self.memory.read_exact_at(&mut bytes, self.guest_base + address).unwrap();
        bytes
    }

    pub fn maps(&self) -> String {
        std::fs::read_to_string(format!("/proc/{}/maps", self.emulator.id())).unwrap()
    }
}

impl Drop for Debugger {
    fn drop(&mut self) {
        let _ = self.emulator.kill();
        let _ = self.emulator.wait();
    }
}
