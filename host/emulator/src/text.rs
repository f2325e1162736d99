//! Quotes a log in an error message.

/// What `init.sh` prints before it gives the console to the agent.
pub(crate) const READY: &str = "stackwire-guest-ready\n";

/// How a kernel begins to report its own crash.
const CRASHES: [&str; 3] = ["Unable to handle kernel", "Internal error:", PANIC];
const PANIC: &str = "Kernel panic";

/// A console's log without the agent's stream, and without the dump that buries a panic's cause.
pub(crate) fn readable_console(log: &[u8]) -> Vec<u8> {
    let log = String::from_utf8_lossy(log);
    let (boot, stream) = log.split_once(READY).unwrap_or((&log, ""));
    let crash = CRASHES.iter().filter_map(|start| stream.find(start)).min();
    let text = [boot, &stream[crash.unwrap_or(stream.len())..]].concat();
    let panic_ends = text.find(PANIC).and_then(|at| Some(at + text[at..].find('\n')?));
    text[..panic_ends.unwrap_or(text.len())].into()
}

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
    fn a_panic_is_quoted_without_the_agents_bytes_or_the_register_dump() {
        let log = b"booted\nstackwire-guest-ready\n\x00\xfe\nKernel panic - oh\nr0: 0\nr1: 0\n";
        assert_eq!(super::readable_console(log), b"booted\nKernel panic - oh");
    }

    #[test]
    fn a_guest_cannot_send_escapes_to_the_terminal() {
        let log = b"old\r\n\r\n\x1b[2Jpanic\xff\r\nend\r\n";
        assert_eq!(super::tail(log, 2), "  |  [2Jpanic\u{fffd}\n  | end");
    }
}
