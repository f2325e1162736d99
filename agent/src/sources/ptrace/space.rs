//! A process's memory. Nothing reports its mappings, so they are read again when they may have changed.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use stackwire_stream::record::SideBandKind;

use super::dump::Dump;
use super::registers::Abi;
use super::stat::Stat;
use super::timers::Timers;
use crate::capture::stream::Stream;
use crate::procfs::{self, Area, FileId};
use crate::{clock, disk};

/// A scan on mere suspicion is followed by a pause that many times as long.
const PAUSE: u64 = 200;
/// Libraries come in bursts, so each of so many samples after new code is followed by a scan.
const WARY_SAMPLES: u8 = 2;

#[derive(Default)]
pub struct Space {
    pub pid: u32,
    pub timers: Timers,
    pub is_sandboxed: bool,
    /// Of making its timers.
    pub failures: u32,
    memory: Option<File>,
    /// What the host has been told, each with its offset and file.
    code: Vec<(Range<u64>, u64, Option<FileId>)>,
    writable: Vec<Range<u64>>,
    program: [u64; 2],
    virtual_size: u64,
    /// The pages that are neither data nor stack. A library changes that, and the heap does not.
    other_pages: u64,
    has_grown: bool,
    /// A library of the same size may have taken another's place, which shows only in page faults.
    has_faulted: bool,
    next_scan: u64,
    wary_samples: u8,
}

impl Space {
    pub fn new(pid: u32) -> Self {
        Self { pid, ..Self::default() }
    }

    pub fn to_read(tid: u32) -> Self {
        Self { memory: disk::open(procfs::path(tid, "mem")).ok(), ..Self::default() }
    }

    pub fn abi(&self) -> Abi {
        match self.program[1] > u32::MAX.into() {
            _ if cfg!(target_arch = "x86_64") => Abi::X86_64,
            true => Abi::Aarch64,
            false => Abi::Arm,
        }
    }

    pub fn notice(&mut self, stat: &Stat, has_faulted: bool) {
        if std::mem::replace(&mut self.program, stat.program) != stat.program {
            self.memory = None;
        }
        self.has_grown |=
            std::mem::replace(&mut self.virtual_size, stat.virtual_size) != stat.virtual_size;
        self.has_faulted |= has_faulted;
    }

    /// Call it before a sample, while the thread still runs.
    pub fn refresh(&mut self, tid: u32, stream: &mut Stream) {
        let mut has_changed = self.memory.is_none();
        if std::mem::take(&mut self.has_grown) {
            let sizes = disk::read(procfs::path(tid, "statm")).unwrap_or_default();
            let sizes = sizes.split(|&byte| byte == b' ').step_by(5);
            let mut pages = sizes.map(|count| procfs::number(count, 10).unwrap_or(0));
            let other = pages.next().unwrap_or(0).wrapping_sub(pages.next().unwrap_or(0));
            has_changed |= std::mem::replace(&mut self.other_pages, other) != other;
        }
        if has_changed || self.has_faulted && clock::monotonic() >= self.next_scan {
            self.scan(tid, stream);
        }
    }

    /// Call it after a sample, for code that was mapped since.
    pub fn cover(&mut self, dump: &Dump, stream: &mut Stream) {
        let is_wary = self.wary_samples > 0;
        self.wary_samples -= u8::from(is_wary);
        if is_wary || self.code.iter().all(|(range, ..)| !range.contains(&dump.pc())) {
            self.scan(dump.tid, stream);
        }
    }

    fn scan(&mut self, tid: u32, stream: &mut Stream) {
        let (pid, time, started) = (self.pid, clock::monotonic(), clock::thread_cpu_time());
        if self.memory.is_none() {
            let Ok(memory) = disk::open(procfs::path(tid, "mem")) else { return };
            let name = procfs::comm(tid).into();
            stream.side_band(time, SideBandKind::Comm { pid, tid, name, exec: true });
            self.memory = Some(memory);
            self.code.clear();
        }
        let (told, mut last_end) = (std::mem::take(&mut self.code), 0);
        self.writable.clear();
        procfs::areas(tid, &mut |area, permissions| {
            let range = area.start..area.start + area.len;
            if let [_, b'w', ..] = permissions {
                let grows_down = area.path == b"[stack]";
                self.writable.push(if grows_down { last_end } else { range.start }..range.end);
            }
            last_end = range.end;
            if let [_, _, b'x', _] = permissions {
                let code = (range, area.offset, area.file_id);
                if !told.contains(&code) {
                    stream.map(time, &Area { pid, ..area });
                    self.wary_samples = WARY_SAMPLES;
                }
                self.code.push(code);
            }
        });
        self.has_faulted = false;
        self.next_scan = clock::monotonic() + (clock::thread_cpu_time() - started) * PAUSE;
    }

    /// The writable mapping at `address`. Reads stay within it, since its neighbour may be a device.
    fn area_at(&self, address: u64) -> Option<Range<u64>> {
        self.writable.iter().find(|range| range.contains(&address)).cloned()
    }

    pub fn read(&self, bytes: &mut [u8], address: u64) -> usize {
        self.memory.as_ref().and_then(|memory| memory.read_at(bytes, address).ok()).unwrap_or(0)
    }

    pub fn read_stack(&mut self, tid: u32, dump: &mut Dump, size: usize, stream: &mut Stream) {
        dump.stack.resize(size, 0);
        dump.tid = tid;
        for is_last_try in [false, true] {
            let area = self.area_at(dump.sp);
            let len = area.as_ref().map_or(0, |area| (area.end - dump.sp).min(size as u64));
            dump.len = self.read(&mut dump.stack[..len as usize], dump.sp);
            if dump.len > 0 || size == 0 || is_last_try {
                return;
            }
            // Either the stack is new, or an `exec` has left us holding the memory from before it.
            if self.read(&mut [0], dump.pc()) == 0 {
                self.memory = None;
            }
            self.scan(tid, stream);
        }
    }
}
