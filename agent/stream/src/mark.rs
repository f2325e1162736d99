//! The text of a mark, by atrace's convention.

#[derive(Debug, PartialEq, Eq)]
pub enum Mark<'a> {
    Begin(&'a [u8]),
    /// Of the thread's innermost open span.
    End,
    /// A name and a value.
    Counter(&'a [u8], &'a [u8]),
    Instant(&'a [u8]),
}

impl<'a> Mark<'a> {
    /// Also gives the digits in the place of the pid, which may be none.
    pub fn parse(text: &'a [u8]) -> (Self, &'a [u8]) {
        let text = text.trim_ascii_end();
        let mut fields = text.splitn(3, |&byte| byte == b'|');
        let (kind, pid, rest) = (fields.next(), fields.next().unwrap_or_default(), fields.next());
        let mark = match (kind, rest) {
            _ if !pid.iter().all(u8::is_ascii_digit) => return (Self::Instant(text), &[]),
            (Some(b"B"), Some(name)) => Self::Begin(name),
            (Some(b"E"), _) => Self::End,
            (Some(b"I"), Some(text)) => Self::Instant(text),
            (Some(b"C"), Some(rest)) => match rest.iter().rposition(|&byte| byte == b'|') {
                Some(bar) => Self::Counter(&rest[..bar], &rest[bar + 1..]),
                None => Self::Instant(text),
            },
            _ => Self::Instant(text),
        };
        (mark, pid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_read_as_programs_and_shells_write_it() {
        for (text, mark) in [
            (&b"B|12|frame\n"[..], Mark::Begin(b"frame")),
            (b"B||a|b\r\n", Mark::Begin(b"a|b")),
            (b"E", Mark::End),
            (b"E|12|frame", Mark::End),
            (b"C|12|queue|-3", Mark::Counter(b"queue", b"-3")),
            (b"I|12|E", Mark::Instant(b"E")),
            (b"B|frame", Mark::Instant(b"B|frame")),
            (b"End of file", Mark::Instant(b"End of file")),
        ] {
            assert_eq!(Mark::parse(text).0, mark);
        }
    }
}
