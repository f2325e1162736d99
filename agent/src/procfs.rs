//! Processes, threads and mappings, as `/proc` shows them. Any of them can vanish while we look.

use std::fs;
use std::os::fd::AsRawFd;

use crate::{disk, text};

pub fn path(pid: u32, rest: &str) -> String {
    ["/proc/", &text::decimal(pid), "/", rest].concat()
}

/// A path that leads to a file that we have open.
pub fn path_of(file: &fs::File) -> String {
    ["/proc/self/fd/", &text::decimal(file.as_raw_fd() as u32)].concat()
}

/// The link to a file that a process has open.
pub fn descriptor(pid: u32, fd: u32) -> String {
    path(pid, &["fd/", &text::decimal(fd)].concat())
}

/// The link to the file that is mapped there.
pub fn mapped_file(pid: u32, start: u64, end: u64) -> String {
    path(pid, &["map_files/", &text::digits(start, 16), "-", &text::digits(end, 16)].concat())
}

fn read(pid: u32, rest: &str) -> Vec<u8> {
    disk::read(path(pid, rest)).unwrap_or_default()
}

pub fn numbers_in(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| number(entry.file_name().as_encoded_bytes(), 10))
        .map(|n| n as u32)
        .collect()
}

pub fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

pub fn processes() -> Vec<u32> {
    numbers_in("/proc")
}

/// The id that the kernel has given out last.
pub fn newest_pid() -> Option<u32> {
    let line = disk::read("/proc/loadavg").ok()?;
    Some(number(line.trim_ascii_end().rsplit(|&byte| byte == b' ').next()?, 10)? as u32)
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbers_in(&path(pid, "task"))
}

pub fn comm(tid: u32) -> Vec<u8> {
    let mut name = read(tid, "comm");
    name.pop();
    name
}

/// A value from a thread's `status`, where the kernel escapes line breaks in its name.
pub fn status(tid: u32, key: &[u8]) -> Option<Vec<u8>> {
    let status = read(tid, "status");
    let value = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(key))?;
    Some(value.trim_ascii().to_vec())
}

pub fn parent_of(tid: u32) -> Option<u32> {
    stat(tid).map(|stat| stat[field::PARENT] as u32)
}

pub fn process_of(tid: u32) -> Option<u32> {
    Some(number(&status(tid, b"Tgid:")?, 10)? as u32)
}

/// The id that a process knows itself by, which differs in a container.
pub fn own_pid(pid: u32) -> u32 {
    let own = || number(status(pid, b"NSpid:")?.rsplit(|&byte| byte == b'\t').next()?, 10);
    own().map_or(pid, |own| own as u32)
}

pub fn is_alive(tid: u32) -> bool {
    status(tid, b"State:").is_some_and(|state| !matches!(state.first(), Some(b'Z' | b'X')))
}

/// A process lives on after its first thread has exited.
pub fn has_living_thread(pid: u32) -> bool {
    is_alive(pid) || threads(pid).into_iter().any(is_alive)
}

/// The kernel keeps 15 bytes of a name, so the program's file name is tried as well.
pub fn processes_named(name: &[u8]) -> Vec<u32> {
    let is_named = |&pid: &u32| {
        let arguments = read(pid, "cmdline");
        let program = arguments.split(|&byte| byte == 0).next().unwrap_or_default();
        let file_name = program.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        (comm(pid) == name || file_name == name || program == name) && has_living_thread(pid)
    };
    processes().into_iter().filter(is_named).collect()
}

/// Those of a thread's `stat` that are numbers, at the places that proc(5) gives them.
pub fn stat(tid: u32) -> Option<[u64; 53]> {
    fields_of(&read(tid, "stat"))
}

/// Its times are its own, and not those of its whole process.
pub fn stat_of_thread(tid: u32) -> Option<[u64; 53]> {
    fields_of(&stat_line_of_thread(tid))
}

pub fn stat_line_of_thread(tid: u32) -> Vec<u8> {
    read(tid, &["task/", &text::decimal(tid), "/stat"].concat())
}

pub fn fields_of(line: &[u8]) -> Option<[u64; 53]> {
    let after_name = line.rsplit(|&byte| byte == b')').next().filter(|_| !line.is_empty())?;
    let mut fields = [0; _];
    for (field, word) in
        fields[2..].iter_mut().zip(after_name.trim_ascii_end().split(|&byte| byte == b' '))
    {
        *field = number(word, 10).unwrap_or(0);
    }
    Some(fields)
}

/// A thread's `syscall` file ends in its stack pointer and pc, or says that it is running.
pub fn place_in(line: &[u8]) -> Option<[u64; 2]> {
    let words = line.trim_ascii().rsplit(|&byte| byte == b' ');
    let mut last_words = words.map(|word| number(word.strip_prefix(b"0x")?, 16));
    let pc = last_words.next()??;
    Some([last_words.next()??, pc])
}

pub mod field {
    pub const PARENT: usize = 4;
    pub const SESSION: usize = 6;
    /// In hundredths of a second.
    pub const USER_TIME: usize = 14;
    pub const SYSTEM_TIME: usize = 15;
    /// In hundredths of a second since the boot. It tells a process from a later one with its id.
    pub const START: usize = 22;
    /// In pages.
    pub const RESIDENT: usize = 24;
    pub const STACK_START: usize = 28;
    pub const HEAP_START: usize = 47;
    pub const EXIT_STATUS: usize = 52;
}

/// The number after `key`, in a file of such lines.
fn value_in(text: &[u8], key: &[u8]) -> Option<u64> {
    let rest = text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(key))?;
    number(rest.trim_ascii_start().split(|&byte| byte == b' ').next()?, 10)
}

/// In bytes.
pub struct Memory {
    pub total: u64,
    pub available: u64,
}

pub fn memory() -> Option<Memory> {
    let text = disk::read("/proc/meminfo").ok()?;
    let bytes = |key: &[u8]| Some(value_in(&text, key)? << 10);
    // Before Linux 3.14, the kernel makes no estimate of its own.
    let estimate = || Some(bytes(b"MemFree:")? + bytes(b"Inactive(file):")?);
    Some(Memory {
        total: bytes(b"MemTotal:")?,
        available: bytes(b"MemAvailable:").or_else(estimate)?,
    })
}

/// None before Linux 4.13, and without `CONFIG_VM_EVENT_COUNTERS`.
pub fn oom_kills() -> Option<u64> {
    value_in(&disk::read("/proc/vmstat").ok()?, b"oom_kill ")
}

/// Mapped memory, as the kernel reports it.
pub struct Area<'a> {
    pub pid: u32,
    pub start: u64,
    pub len: u64,
    pub offset: u64,
    /// Kernels before 3.16 leave this out of their records.
    pub file_id: Option<FileId>,
    pub path: &'a [u8],
}

#[derive(Clone, Copy, PartialEq)]
pub struct FileId {
    pub device: (u32, u32),
    pub inode: u64,
}

pub fn executable_areas(pid: u32, visit: &mut dyn FnMut(Area)) {
    areas(pid, &mut |area, permissions| {
        if let [_, _, b'x', _] = permissions {
            visit(area);
        }
    });
}

/// Each comes with its permissions, such as `r-xp`.
pub fn areas(pid: u32, visit: &mut dyn FnMut(Area, &[u8])) {
    let mut maps = read(pid, "maps");
    if maps.is_empty() {
        maps = threads(pid).last().map(|&tid| read(tid, "maps")).unwrap_or_default();
    }
    for (area, permissions) in maps.split(|&byte| byte == b'\n').filter_map(|line| area(pid, line))
    {
        visit(area, permissions);
    }
}

fn area(pid: u32, mut line: &[u8]) -> Option<(Area<'_>, &[u8])> {
    let mut until = |end: u8| {
        let at = line.iter().position(|&byte| byte == end).unwrap_or(line.len());
        let field = &line[..at];
        line = line.get(at + 1..).unwrap_or_default();
        field
    };
    let (start, end) = (number(until(b'-'), 16)?, number(until(b' '), 16)?);
    let permissions = until(b' ');
    let offset = number(until(b' '), 16)?;
    let device = (number(until(b':'), 16)? as u32, number(until(b' '), 16)? as u32);
    let file_id = Some(FileId { device, inode: number(until(b' '), 10)? });
    let (len, path) = (end.checked_sub(start)?, line.trim_ascii_start());
    Some((Area { pid, start, len, offset, file_id, path }, permissions))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces() {
        let line = b"b6e00000-b6f00000 r-xp 00001000 b3:02 77   /opt/my app/lib.so (deleted)";
        let (area, permissions) = area(1, line).unwrap();
        assert_eq!(permissions, b"r-xp");
        assert_eq!((area.start, area.len, area.offset), (0xb6e0_0000, 0x10_0000, 0x1000));
        assert!(area.file_id == Some(FileId { device: (0xb3, 2), inode: 77 }));
        assert_eq!(area.path, b"/opt/my app/lib.so (deleted)");
    }
}
