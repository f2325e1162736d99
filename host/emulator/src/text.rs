//! Quotes a log in an error message.

/// The last `count` lines that are not blank, indented, with control characters made harmless.
pub(crate) fn tail(log: &[u8], count: usize) -> String {
    let log = String::from_utf8_lossy(log);
    let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let quote = |line: &&str| {
        let visible = |c: char| if c.is_control() { ' ' } else { c };
        let line: String = line.trim_end().chars().take(200).map(visible).collect();
        format!("  | {line}")
    };
    let last = &lines[lines.len().saturating_sub(count)..];
    last.iter().map(quote).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_guest_cannot_send_escapes_to_the_terminal() {
        let log = b"old\r\n\r\n\x1b[2Jpanic\xff\r\nend\r\n";
        assert_eq!(super::tail(log, 2), "  |  [2Jpanic\u{fffd}\n  | end");
    }
}
