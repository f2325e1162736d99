//! Telling a Linux prompt from any other by its looks, since typing at the wrong one can do harm.

const ESCAPE: u8 = 0x1b;
const BACKSPACE: u8 = 8;
/// BusyBox asks where the cursor is; bash and zsh turn on bracketed paste.
const SHELL_CODES: [&str; 2] = ["\x1b[6n", "\x1b[?2004h"];
const CLEAR_CODES: [&str; 2] = ["\x1b[H\x1b[J", "\x1b[2J"];
/// No prompt has more.
const PROMPT_LINES: usize = 5;
/// What comes before the colon, in lower case.
const LOGIN_WORDS: &str = "login|anmeldung|anmeldename|connexion|identifiant|nombre|usuario|\
    inicio de sesión|accesso|usuário|inloggen|inloggning|logowanie|имя пользователя|вход|\
    ログイン|登录|用户名|登入|로그인";
const PASSWORD_WORDS: &str = "password|passwort|mot de passe|contraseña|senha|wachtwoord|lösenord|\
    hasło|heslo|parola|пароль|パスワード|密码|密碼|암호|비밀번호";
const BOOT_WORDS: [&str; 5] =
    ["U-Boot ", "barebox ", "autoboot", "Starting kernel", "Booting Linux"];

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
    let question = lower.strip_suffix([':', '：']).unwrap_or_default().trim_end();
    let asks_for = |words: &str| words.split('|').any(|word| question.ends_with(word));
    if is_garbage(raw) {
        return None;
    } else if asks_for(LOGIN_WORDS) && !asks_for("last login|letzte anmeldung|dernière connexion")
    {
        return Some(Prompt::Login);
    } else if asks_for(PASSWORD_WORDS) {
        return Some(Prompt::Password);
    }
    // Vendors' U-Boot prompts end in `#` too, but hold no path, user or shell's name.
    let is_linux = |name: &str| {
        name.is_empty()
            || name.contains(['/', '~', '@', ':', ']'])
            || name.contains("sh-")
            || has_redrawn(heard)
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

/// For a prompt that [`recognize`] does not know, on a console that does not echo as Linux does.
pub fn is_of_boot_loader(heard: &[u8]) -> bool {
    let line = last_line(heard);
    recognize(heard).is_none() && (line.ends_with(['>', '#']) || line.starts_with("barebox"))
}

/// Whether it is a boot loader's banner or countdown, with no prompt of Linux after it.
pub fn is_booting(heard: &[u8]) -> bool {
    let text = visible(heard);
    let counts_down = heard.contains(&BACKSPACE) && text.trim().parse::<u32>().is_ok();
    recognize(heard).is_none() && (counts_down || BOOT_WORDS.iter().any(|word| text.contains(word)))
}

/// A line editor answers Ctrl-L so.
pub fn has_redrawn(heard: &[u8]) -> bool {
    let text = String::from_utf8_lossy(heard);
    CLEAR_CODES.iter().any(|code| text.contains(code))
}

/// Whether it comes from a program that draws more than a prompt.
pub fn fills_the_screen(heard: &[u8]) -> bool {
    let text = String::from_utf8_lossy(heard);
    let places_the_cursor = text.split("\x1b[").skip(1).any(|code| {
        let place = code.split_once('H').and_then(|(place, _)| place.split_once(';'));
        let numbers = place.and_then(|(row, column)| row.parse().ok().zip(column.parse().ok()));
        numbers.is_some_and(|(row, column): (u32, u32)| row.max(column) > 1)
    });
    places_the_cursor || has_redrawn(heard) && text.lines().count() > PROMPT_LINES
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
    }

    #[test]
    fn logins_are_recognized_in_other_languages_too() {
        for text in ["socfpga login: ", "board Anmeldung: ", "board ログイン: "] {
            assert_eq!(of(text), Some(Prompt::Login), "{text:?}");
        }
        for text in ["Password: ", "Mot de passe\u{a0}: ", "Пароль: ", "密码："] {
            assert_eq!(of(text), Some(Prompt::Password), "{text:?}");
        }
    }

    #[test]
    fn a_redrawn_prompt_is_told_from_a_redrawn_screen() {
        assert!(!fills_the_screen(b"\x1b[H\x1b[Jroot@board\r\n/ # "));
        assert!(fills_the_screen(b"\x1b[H\x1b[Jtext\x1b[24;1H- /etc/fstab 1/1 100%"));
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
