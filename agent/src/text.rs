//! Numbers and bytes as text. The standard library's ways would add 3 KB to the small agent.

pub fn digits(mut number: u64, radix: u64) -> String {
    let mut text = String::new();
    while number > 0 || text.is_empty() {
        text.insert(0, char::from(b"0123456789abcdef"[(number % radix) as usize] & 0x7f));
        number /= radix;
    }
    text
}

pub fn decimal(number: u32) -> String {
    digits(number.into(), 10)
}

/// If it is not UTF-8, each byte that is not ASCII becomes a question mark.
pub fn of_bytes(bytes: &[u8]) -> String {
    let mut ascii = bytes.to_vec();
    if str::from_utf8(bytes).is_err() {
        ascii.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
    }
    str::from_utf8(&ascii).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_as_the_standard_library_writes_them() {
        for number in [0, 9, 10, 0xb6f0_0000, u64::MAX] {
            assert_eq!(digits(number, 10), number.to_string());
            assert_eq!(digits(number, 16), format!("{number:x}"));
        }
    }

    #[test]
    fn a_name_that_was_cut_inside_a_character_is_still_shown() {
        assert_eq!(of_bytes("süß".as_bytes()), "süß");
        assert_eq!(of_bytes(&"daß".as_bytes()[..3]), "da?");
    }
}
