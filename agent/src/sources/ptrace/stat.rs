//! What one read of a thread's `stat` tells.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::clock;

/// The unit of its times, on every architecture of ours.
pub const TICK: u64 = 10 * clock::MILLISECOND;

#[derive(Default)]
pub struct Stat {
    pub name: [u8; 16],
    pub state: u8,
    pub faults: u64,
    pub user_ns: u64,
    pub system_ns: u64,
    pub virtual_size: u64,
    /// Where its code and its stack start. An `exec` moves them.
    pub program: [u64; 2],
    /// The stack pointer and the pc. They are zero since Linux 4.9.
    pub place: [u64; 2],
    pub cpu: u16,
    pub threads: u64,
    pub is_real_time: bool,
    pub parent: u32,
    pub is_exiting: bool,
}

impl Stat {
    /// None once the thread has exited.
    pub fn read(file: &File) -> Option<Self> {
        let mut line = [0; 768];
        let len = file.read_at(&mut line, 0).ok()?;
        Self::parse(&line[..len]).filter(|stat| !matches!(stat.state, b'Z' | b'X' | b'x'))
    }

    fn parse(line: &[u8]) -> Option<Self> {
        // A name may hold brackets and spaces, but it is short.
        let head = &line[..line.len().min(32)];
        let open = head.iter().position(|&byte| byte == b'(')?;
        let close = head.iter().rposition(|&byte| byte == b')')?;
        let mut name = [0; 16];
        name.iter_mut().zip(head.get(open + 1..close)?).for_each(|(to, from)| *to = *from);
        // Numbered as in proc(5).
        let (mut fields, mut index) = ([0u64; 41], 2);
        for &byte in &line[close + 1..] {
            match (byte, fields.get_mut(index)) {
                (_, None) => break,
                (b' ', _) => index += 1,
                (_, Some(field)) => {
                    *field = field.wrapping_mul(10).wrapping_add((byte & 0xf).into())
                }
            }
        }
        Some(Self {
            name,
            state: *line.get(close + 2)?,
            faults: fields[10].wrapping_add(fields[12]),
            user_ns: fields[14].wrapping_mul(TICK),
            system_ns: fields[15].wrapping_mul(TICK),
            virtual_size: fields[23],
            program: [fields[26], fields[28]],
            place: [fields[29], fields[30]],
            cpu: fields[39] as u16,
            threads: fields[20],
            parent: fields[4] as u32,
            is_exiting: fields[9] & 4 != 0,
            is_real_time: fields[40] != 0,
        })
    }

    /// A command has our name until its `exec`.
    pub fn is_held_command(&self) -> bool {
        self.name() == b"stackwire-agent"
    }

    pub fn name(&self) -> &[u8] {
        self.name.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &[u8] = b"71 (a) R (b) S 1 71 71 0 -1 4194304 90 0 2 0 7 3 0 0 20 0 1 0 55 8192 9 \
        4294967295 65536 70000 3000 2900 65600 0 0 0 0 1 0 0 17 1 0 0 0 0 0\n";

    #[test]
    fn a_name_with_brackets_shifts_no_field_and_a_cut_line_is_harmless() {
        let stat = Stat::parse(LINE).unwrap();
        assert_eq!(
            (stat.name(), stat.state, stat.faults, stat.cpu),
            (&b"a) R (b"[..], b'S', 92, 1)
        );
        assert_eq!([stat.user_ns, stat.system_ns, stat.virtual_size], [7 * TICK, 3 * TICK, 8192]);
        assert_eq!([stat.program, stat.place], [[65536, 3000], [2900, 65600]]);
        let parsed = (0..LINE.len()).filter_map(|len| Stat::parse(&LINE[..len]));
        assert!(parsed.into_iter().all(|cut| cut.faults <= 92));
    }
}
