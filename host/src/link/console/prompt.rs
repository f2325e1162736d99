//! Telling a Linux prompt from any other by its looks, since typing at the wrong one can do harm.

const ESCAPE: u8 = 0x1b;
/// BusyBox asks where the cursor is; bash and zsh turn on bracketed paste.
const SHELL_CODES: [&str; 2] = ["\x1b[6n", "\x1b[?2004h"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prompt {
    Shell,
    Login,
    Password,
}

/// The prompt that `heard` ends with, if it is one of Linux's.
pub fn recognize(heard: &[u8]) -> Option<Prompt> {
    let raw = heard.rsplit(|&byte| byte == b'\n').next()?;
    let line = last_line(heard);
    let lower = line.to_lowercase();
    if is_garbage(raw) {
        return None;
    } else if lower.ends_with("login:") && !lower.ends_with("last login:") {
        return Some(Prompt::Login);
    } else if lower.ends_with("password:") {
        return Some(Prompt::Password);
    }
    // Vendors' U-Boot prompts end in `#` too, but hold no path, user or shell's name.
    let is_linux = |name: &str| {
        name.is_empty()
            || name.contains(['/', '~', '@', ':', ']'])
            || name.contains("sh-")
            || SHELL_CODES.iter().any(|code| String::from_utf8_lossy(raw).contains(code))
    };
    let is_shell = match line.strip_suffix(['#', '%']) {
        _ if ["u-boot", "uboot", "barebox"].iter().any(|name| lower.starts_with(name)) => false,
        Some(name) => is_linux(name),
        // That of Xilinx's own root file system. Its U-Boot has a capital.
        None => line.ends_with('$') || line == "zynq>",
    };
    is_shell.then_some(Prompt::Shell)
}

/// What follows the last line feed, as it shows.
pub fn last_line(heard: &[u8]) -> String {
    let line = visible(heard.rsplit(|&byte| byte == b'\n').next().unwrap_or_default());
    line.trim().into()
}

/// Without escape sequences and control characters, but for line feeds.
pub fn visible(heard: &[u8]) -> String {
    let (mut bytes, mut text) = (heard.iter().copied(), Vec::new());
    while let Some(byte) = bytes.next() {
        match byte {
            ESCAPE => match bytes.next() {
                Some(b'[') => drop(bytes.find(|byte| (b'@'..=b'~').contains(byte))),
                Some(b']') => drop(bytes.find(|byte| matches!(byte, 7 | b'\\'))),
                _ => {}
            },
            _ if byte == b'\n' || !byte.is_ascii_control() => text.push(byte),
            _ => {}
        }
    }
    String::from_utf8_lossy(&text).into()
}

/// Whether it looks like text at another baud rate.
pub fn is_garbage(heard: &[u8]) -> bool {
    let text = String::from_utf8_lossy(heard);
    let bad = text.chars().filter(|&c| matches!(c, '\0' | char::REPLACEMENT_CHARACTER)).count();
    bad * 4 > text.chars().count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> Option<Prompt> {
        recognize(format!("\r\n{text}").as_bytes())
    }

    #[test]
    fn the_prompts_of_linux_are_recognized() {
        for text in [
            "# ",
            "/ # \x1b[6n",
            "board# \x1b[6n",
            "root@cyclone5:~# ",
            "[root@buildroot ~]# ",
            "sh-4.3# ",
            "zynq> ",
            "\x1b]0;pi@pi: ~\x07\x1b[01;32mpi@pi\x1b[00m:\x1b[01;34m~ $\x1b[00m ",
        ] {
            assert_eq!(of(text), Some(Prompt::Shell), "{text:?}");
        }
        assert_eq!(of("socfpga login: "), Some(Prompt::Login));
        assert_eq!(of("Password: "), Some(Prompt::Password));
    }

    #[test]
    fn boot_loaders_and_other_programs_are_not_taken_for_a_shell() {
        for text in [
            "=> ",
            "Zynq> ",
            "ZynqMP> ",
            "U-Boot# ",
            "SOCFPGA_CYCLONE5 # ",
            "OMAP3 beagleboard.org # ",
            "Panda # ",
            "barebox@Altera SoCFPGA:/ ",
            "Hit any key to stop autoboot:  2 ",
            "(gdb) ",
            "\x1b[?2004hsqlite> ",
            "> ",
            "Last login: ",
            "",
        ] {
            assert_eq!(of(text), None, "{text:?}");
        }
    }
}
