//! The few lines of `/proc/kallsyms` that the host needs, for a link that is too slow for them all.

use crate::disk;
use std::io::Read;

use crate::failure::Result;

/// The lines with one of `names`, and for each address those of the last symbol at or below it.
/// The addresses rise, and each is given as its distance from the one before.
pub fn select(mut addresses: Vec<u64>, names: &[String]) -> Result<Vec<u8>> {
    for index in 1..addresses.len() {
        addresses[index] = addresses[index].wrapping_add(addresses[index - 1]);
    }
    // For each address, the highest start since the address before, and its lines.
    let mut nearest = vec![(0, Vec::new()); addresses.len()];
    let mut selected = Vec::new();
    for_each_line(&mut |line| {
        let mut words = line.split(u8::is_ascii_whitespace);
        let digits = words.next().unwrap_or_default().iter();
        let start = digits.fold(0, |sum: u64, &digit| {
            sum << 4 | u64::from(char::from(digit).to_digit(16).unwrap_or(0))
        });
        let name = words.nth(1).unwrap_or_default();
        if names.iter().any(|wanted| wanted.as_bytes() == name) {
            selected.extend_from_slice(line);
        }
        let is_label = matches!(name, [b'$' | b'.', ..]);
        match nearest.get_mut(addresses.partition_point(|&address| address < start)) {
            Some((highest, lines)) if start >= *highest && start > 0 && !is_label => {
                if std::mem::replace(highest, start) < start {
                    lines.clear();
                }
                lines.extend_from_slice(line);
            }
            _ => {}
        }
    })?;
    nearest.iter().for_each(|(_, lines)| selected.extend_from_slice(lines));
    Ok(selected)
}

fn for_each_line(visit: &mut dyn FnMut(&[u8])) -> Result<()> {
    let (mut file, mut buffer, mut line) = (disk::open("/proc/kallsyms")?, [0; 4096], Vec::new());
    while let count @ 1.. = file.read(&mut buffer)? {
        for part in buffer[..count].split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(part);
            if line.ends_with(b"\n") {
                visit(&line);
                line.clear();
            }
        }
    }
    Ok(())
}
