//! From a console in any state to a shell's prompt, or to a message that says what is there instead.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use stackwire_protocol::line::{HANG_UP, Side, frame};

use super::prompt::{self, Prompt};
use super::screen::{Screen, contains};
use crate::link::password;

const USER_VARIABLE: &str = "STACKWIRE_USER";
/// Resume output, discard a half-typed line, Enter. Ctrl-C would kill what the user has running.
const NUDGE: &[u8] = b"\x11\x15\r";
const NUDGES: usize = 4;
const ANSWER_LIMIT: Duration = Duration::from_millis(1500);
const LOGIN_LIMIT: Duration = Duration::from_secs(20);
/// An agent may need this long to end its command.
const OLD_AGENT_LIMIT: Duration = Duration::from_secs(8);
/// A prompt is text that nothing follows for this long.
const SETTLE: Duration = Duration::from_millis(60);

pub fn reach_shell(screen: &mut Screen) -> Result<()> {
    let mut prompt = nudge(screen)?;
    if prompt == Prompt::Password {
        // Someone else's attempt. An empty password ends it.
        screen.send(b"\r");
        prompt = await_prompt(screen, LOGIN_LIMIT)?.unwrap_or(prompt);
    }
    match prompt {
        Prompt::Shell => Ok(()),
        Prompt::Login => log_in(screen),
        Prompt::Password => bail!(unknown_prompt(screen)),
    }
}

fn nudge(screen: &mut Screen) -> Result<Prompt> {
    screen.heard.clear();
    for _ in 0..NUDGES {
        screen.port.write(NUDGE);
        let prompt = await_prompt(screen, ANSWER_LIMIT)?;
        if matches!(screen.heard[..], [0xff, 0xfb..=0xfe, _, 0xff, ..]) {
            bail!(
                "{} speaks telnet. Make it a raw port: in ser2net, `accepter: tcp,PORT`.",
                screen.port.name
            );
        } else if let Some(prompt) = prompt {
            return Ok(prompt);
        } else if is_at_unknown_prompt(screen) {
            bail!(unknown_prompt(screen));
        }
    }
    let (name, baud) = (&screen.port.name, screen.port.baud);
    if screen.heard.is_empty() {
        bail!(
            "{name} is silent. Check that the board is on, that this is its console, \
             and that TX and RX are crossed."
        );
    } else if prompt::is_garbage(&screen.heard) {
        bail!(
            "{name} answers with garbage, so its baud rate is probably not {baud}.\n\
             Put the right one after the target, as in serial:/dev/ttyUSB0@57600."
        );
    }
    bail!(
        "{name} shows no prompt: the board is still booting, or a program has the console.{}\n\
         Try again when it shows a shell or a login.",
        screen.quotation()
    )
}

fn is_at_unknown_prompt(screen: &Screen) -> bool {
    // A terminal with no shell on it echoes our own control characters.
    let line = prompt::last_line(&screen.heard);
    !line.replace("^Q", "").replace("^U", "").is_empty() && !prompt::is_garbage(&screen.heard)
}

fn unknown_prompt(screen: &Screen) -> String {
    format!(
        "{} shows no Linux shell or login, so nothing more was typed. It shows:{}\n\
         If that is a boot loader such as U-Boot, boot Linux first. If it is a shell, \
         set PS1='# ' in it.",
        screen.port.name,
        screen.quotation()
    )
}

/// On the way, it ends an agent whose host was killed.
fn await_prompt(screen: &mut Screen, limit: Duration) -> Result<Option<Prompt>> {
    let settle = SETTLE + screen.port.time_of(4);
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
