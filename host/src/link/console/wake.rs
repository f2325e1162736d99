//! From a console in any state to a shell's prompt, or to a message that says what is there instead.
//!
//! Enter on an empty line makes U-Boot repeat its last command, and accepts any question's default.
//! So we first listen, then ask for a redraw, and only then enter a line, which is a comment.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use stackwire_protocol::line::{HANG_UP, Side, frame};

use super::prompt::{self, Prompt};
use super::screen::{Screen, contains};
use crate::link::password;

const USER_VARIABLE: &str = "STACKWIRE_USER";
const REDRAW: u8 = 0x0c;
const RESUME_OUTPUT: u8 = 0x11;
const ERASE_LINE: u8 = 0x15;
const ERASE_CHARACTER: u8 = 0x7f;
const COMMENT: u8 = b'#';
/// How Linux itself echoes [`REDRAW`]. No boot loader does.
const ECHO_OF_LINUX: &str = "^L";
/// A boot loader counts down once a second, and any key would stop the boot.
const COUNTDOWN_STEP: Duration = Duration::from_millis(1100);
/// A dirty line or a kernel message can spoil an echo.
const ECHO_ATTEMPTS: usize = 3;
const ANSWER_LIMIT: Duration = Duration::from_millis(1500);
const PROMPT_LIMIT: Duration = Duration::from_secs(6);
const LOGIN_LIMIT: Duration = Duration::from_secs(20);
/// An agent may need this long to end its command.
const OLD_AGENT_LIMIT: Duration = Duration::from_secs(8);
/// A prompt is text that nothing follows for this long.
const SETTLE: Duration = Duration::from_millis(60);

pub fn reach_shell(screen: &mut Screen) -> Result<()> {
    overhear(screen)?;
    let mut prompt = find_prompt(screen)?;
    if prompt == Prompt::Password {
        // The login took our comment for a name. An empty password ends that attempt.
        screen.send(b"\r");
        prompt = await_prompt(screen, LOGIN_LIMIT)?.unwrap_or(prompt);
    }
    match prompt {
        Prompt::Shell => Ok(()),
        Prompt::Login => log_in(screen),
        Prompt::Password => bail!(unknown_prompt(screen)),
    }
}

/// Fails if what the board says unasked shows that no key may be pressed.
fn overhear(screen: &mut Screen) -> Result<()> {
    screen.heard.clear();
    await_prompt(screen, COUNTDOWN_STEP)?;
    if matches!(screen.heard[..], [0xff, 0xfb..=0xfe, _, 0xff, ..]) {
        bail!(
            "{} speaks telnet. Make it a raw port: in ser2net, `accepter: tcp,PORT`.",
            screen.port.name
        );
    } else if prompt::is_booting(&screen.heard) {
        bail!(
            "{} is still booting, so nothing was typed: a key would stop its boot loader.{}\n\
             Try again when it shows a shell or a login.",
            screen.port.name,
            screen.quotation()
        );
    }
    Ok(())
}

fn find_prompt(screen: &mut Screen) -> Result<Prompt> {
    screen.heard.clear();
    // Some logins and boot loaders echo only what is printable.
    for key in [REDRAW, RESUME_OUTPUT, COMMENT, REDRAW] {
        if press(screen, &[key], ANSWER_LIMIT)? {
            break;
        }
    }
    if has_frame(&screen.heard) {
        // On a slow line, an old agent can be silent for longer than we listened.
        screen.send(&HANG_UP);
        return await_prompt(screen, OLD_AGENT_LIMIT)?.with_context(|| no_prompt(screen));
    }
    refuse_other_listeners(screen)?;
    if prompt::has_redrawn(&screen.heard) && prompt::recognize(&screen.heard).is_none() {
        // A half-typed line may follow the prompt.
        screen.send(&[ERASE_LINE, REDRAW]);
        await_prompt(screen, ANSWER_LIMIT)?;
        if prompt::has_redrawn(&screen.heard) && prompt::recognize(&screen.heard).is_none() {
            bail!(unknown_prompt(screen));
        }
    }
    match prompt::recognize(&screen.heard) {
        Some(Prompt::Shell) if prompt::has_redrawn(&screen.heard) => Ok(Prompt::Shell),
        _ => enter_comment(screen),
    }
}

/// Says whether anything was heard. It returns once the answer is over.
fn press(screen: &mut Screen, keys: &[u8], patience: Duration) -> Result<bool> {
    screen.port.write(keys);
    let has_answered = screen.wait(patience + screen.port.time_of(4), |heard| !heard.is_empty())?;
    if has_answered {
        hear_out(screen)?;
    }
    Ok(has_answered)
}

fn hear_out(screen: &mut Screen) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < ANSWER_LIMIT && screen.listen(settle(screen))? {}
    Ok(())
}

fn settle(screen: &Screen) -> Duration {
    SETTLE + screen.port.time_of(4)
}

fn refuse_other_listeners(screen: &Screen) -> Result<()> {
    let (name, baud) = (&screen.port.name, screen.port.baud);
    if screen.heard.is_empty() {
        screen.port.write(&[ERASE_LINE]);
        bail!(
            "{name} is silent. Check that the board is on, that this is its console, and that TX \
             and RX are crossed.\nA password prompt, a pager or a program that echoes nothing looks the same."
        );
    } else if prompt::is_garbage(&screen.heard) {
        bail!(
            "{name} answers with garbage, so its baud rate is probably not {baud}.\n\
             Put the right one after the target, as in serial:/dev/ttyUSB0@57600."
        );
    } else if prompt::fills_the_screen(&screen.heard) {
        if contains(&screen.heard, ECHO_OF_LINUX) {
            // An editor has taken the key for text.
            screen.port.write(&[ERASE_CHARACTER]);
        }
        bail!("an editor or a pager has {name}, so nothing more was typed. End it, and try again.");
    }
    Ok(())
}

/// Enter follows only the exact echo of the comment, so the line is never an empty one.
fn enter_comment(screen: &mut Screen) -> Result<Prompt> {
    let is_linux = contains(&screen.heard, ECHO_OF_LINUX) || prompt::has_redrawn(&screen.heard);
    for _ in 0..ECHO_ATTEMPTS {
        screen.heard.clear();
        press(screen, &[ERASE_LINE], ANSWER_LIMIT / 5)?;
        if !type_comment(screen)? {
            continue;
        }
        screen.send(b"\r");
        let is_stranger = |heard: &[u8]| !is_linux && prompt::is_of_boot_loader(heard);
        let has_prompted = screen
            .wait(PROMPT_LIMIT, |heard| prompt::recognize(heard).is_some() || is_stranger(heard))?;
        return match await_prompt(screen, ANSWER_LIMIT / 5)? {
            Some(prompt) => Ok(prompt),
            None if is_stranger(&screen.heard) => bail!(
                "a boot loader is waiting on {}, so nothing was run. It shows:{}\n\
                 Boot Linux first. If that is a shell after all, set PS1='# ' in it.",
                screen.port.name,
                screen.quotation()
            ),
            // A kernel message has followed the prompt.
            None if has_prompted && is_linux && screen.heard.ends_with(b"\n") => continue,
            None if prompt::last_line(&screen.heard).is_empty() => bail!(no_prompt(screen)),
            None => bail!(unknown_prompt(screen)),
        };
    }
    screen.port.write(&[ERASE_LINE]);
    bail!(no_prompt(screen))
}

/// Says whether its echo came alone. A kernel message, or a late answer to an earlier key, can come first.
fn type_comment(screen: &mut Screen) -> Result<bool> {
    screen.send(&[COMMENT]);
    if screen.wait(ANSWER_LIMIT + screen.port.time_of(4), |heard| heard.ends_with(&[COMMENT]))? {
        hear_out(screen)?;
    } else {
        // Ctrl-S stops the echo but not the kernel's messages, so the console did not seem silent.
        screen.port.write(&[RESUME_OUTPUT]);
    }
    Ok(screen.heard == [COMMENT])
}

fn no_prompt(screen: &Screen) -> String {
    format!(
        "{} shows no prompt: the board is still booting, or a program has the console.{}\n\
         Try again when it shows a shell or a login.",
        screen.port.name,
        screen.quotation()
    )
}

fn unknown_prompt(screen: &Screen) -> String {
    format!(
        "{} shows no Linux shell or login, so nothing more was typed. It shows:{}\n\
         If that is a program, end it. If it is a login, log in with a terminal program first. If it \
         is a shell, set PS1='# ' in it.",
        screen.port.name,
        screen.quotation()
    )
}

/// On the way, it ends an agent whose host was killed.
fn await_prompt(screen: &mut Screen, limit: Duration) -> Result<Option<Prompt>> {
    let settle = settle(screen);
    let start = Instant::now();
    let mut limit = limit + screen.port.time_of(100);
    while start.elapsed() < limit {
        if !screen.listen(settle)? {
            if let Some(prompt) = prompt::recognize(&screen.heard) {
                return Ok(Some(prompt));
            }
        } else if has_frame(&screen.heard) {
            screen.send(&HANG_UP);
            limit = limit.max(OLD_AGENT_LIMIT);
        }
    }
    Ok(None)
}

pub fn has_frame(heard: &[u8]) -> bool {
    let mut finder = frame::Finder::default();
    let recent = &heard[heard.len().saturating_sub(4 * frame::MAX_BYTES)..];
    recent.iter().any(|&byte| finder.add(byte, Side::Agent).is_some())
}

fn log_in(screen: &mut Screen) -> Result<()> {
    let user = std::env::var(USER_VARIABLE).ok().filter(|user| !user.is_empty());
    let (user, name) = (user.unwrap_or("root".into()), screen.port.name.clone());
    screen.send(format!("{user}\r").as_bytes());
    let mut prompt = await_prompt(screen, LOGIN_LIMIT)?;
    if prompt == Some(Prompt::Password) {
        let password = password::ask(&format!("{user} on {name}"));
        // With no password to give, an empty one brings the login back.
        screen.send(format!("{}\r", password.as_deref().unwrap_or_default()).as_bytes());
        password?;
        prompt = await_prompt(screen, LOGIN_LIMIT)?;
    }
    match prompt {
        Some(Prompt::Shell) => Ok(()),
        None if !contains(&screen.heard, "incorrect") => bail!(unknown_prompt(screen)),
        _ => bail!(
            "{name} refused the login of {user}. Check the password, \
             or name another user in {USER_VARIABLE}."
        ),
    }
}
