//! Getting the agent through the console, with nothing but the shell's `read` and `printf`.
//!
//! It goes as numbered lines of data, which the shell stores and never runs. Their echo shows which
//! were damaged, and those go again. Last, the agent checks its own file.

use std::collections::VecDeque;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use lzma_rust2::{CheckType, FilterType, XzOptions, XzWriter};
use stackwire_profile::units;

use super::screen::{Screen, contains};
use super::typist::{GONE, MAX_LINE, Typist, answering};
use crate::link::shell::{Ran, Shell, printf_formats, quote};
use crate::terminal::{self, Progress};

/// Stores each `#:N:DATA:N` in `$vN`, until `#.`. Anything else ends our loop: someone is typing.
/// If a line strays to the user's shell it is a comment, and its tail alone is no command's name.
const RECEIVE: &str = r##"while IFS=: read -r $w h n d m&&case $h:$n in '#:'*[!0-9]*);;"#:$m")eval v$n=\$d;;'#:'*);;*)false;;esac;do :;done;[ "$h" = '#.' ]||exit"##;
/// The same. `read` makes system calls for each byte, which a slow core cannot do at the line's rate.
const RECEIVE_WITH_SED: &str = r##"h=;set -f;for l in $(trap '' TSTP;sed '/^#:/!q');do IFS=:;set -- $l;unset IFS;h=$1;case $1:$2 in '#:'*[!0-9]*);;"#:$4")eval v$2=\$3;;esac;done;set +f;[ "$h" = '#.' ]||exit"##;
/// Where `read` has a time limit, the console comes back by itself if we are killed.
const PATIENCE: &str = "w='-t 12';echo|read $w n 2>&-||w=";
/// What one mishap costs at most, and what the shell holds in memory.
const LINES_IN_A_PART: usize = 96;
/// With their echo, they fit a terminal's 4 KiB.
const LINES_IN_FLIGHT: usize = 6;
const ELF_CLASS_AT: usize = 4;
const STALL: Duration = Duration::from_secs(1);
const GIVE_UP: Duration = Duration::from_secs(6);

pub fn agent(shell: &mut Typist, path: &str, bytes: &[u8]) -> Result<Ran> {
    let (encoded, decoders) = encode(shell, bytes)?;
    let receive = match undoes(shell, "sed s/o/e/", b"yos")? {
        true => RECEIVE_WITH_SED.into(),
        false => format!("{PATIENCE};{RECEIVE}"),
    };
    let formats = printf_formats(&encoded, MAX_LINE - "#:00::00".len());
    let total = formats.iter().map(String::len).sum();
    let seconds = shell.screen.port.time_of(total).as_secs() + 2;
    terminal::say(format_args!(
        "Sending the agent ({}), in about {seconds} s. It stays until the board reboots.",
        units::size(bytes.len() as u64)
    ));
    let progress = Progress::transfer("Sending", total as u64);
    let parts = quote(&format!("{}/part-", path.rsplit_once('/').unwrap_or_default().0));
    shell.run(&format!("rm -f {parts}*"))?;
    for (number, formats) in formats.chunks(LINES_IN_A_PART).enumerate() {
        let mut counted = vec![false; formats.len()];
        let mut count = |index: usize| {
            if !std::mem::replace(&mut counted[index], true) {
                progress.advance(formats[index].len());
            }
        };
        let part = format!("{parts}{number:03}");
        let stored =
            shell.persist(|shell| send_part(shell, &receive, &part, formats, &mut count))?;
        if !stored.succeeded {
            shell.run(&format!("rm -f {parts}*"))?;
            return Ok(stored);
        }
    }
    let (path, crc) = (quote(path), crc32fast::hash(bytes));
    shell.run(&format!(
        "cat {parts}*{decoders} >{path}&&chmod 700 {path}&&{path} check {crc};s=$?;rm -f {parts}*;[ $s = 0 ]"
    ))
}

/// The shortest form that the board can undo, and the pipeline that does it.
fn encode(shell: &mut Typist, bytes: &[u8]) -> Result<(Vec<u8>, String)> {
    type Compress = fn(&[u8]) -> Result<Vec<u8>>;
    let ways: [(&str, Compress); 4] = [
        ("unxz", |bytes| xz(bytes, true)),
        ("unxz", |bytes| xz(bytes, false)),
        ("gzip -d", gzip),
        ("gunzip", gzip),
    ];
    // The filter for Thumb's calls only harms other code.
    let is_thumb = bytes.get(ELF_CLASS_AT) == Some(&1);
    let (mut bytes, mut decoders) = (bytes.to_vec(), String::new());
    for (decoder, compress) in &ways[usize::from(!is_thumb)..] {
        if undoes(shell, decoder, &compress(b"yes")?)? {
            (bytes, decoders) = (compress(&bytes)?, format!("|{decoder}"));
            break;
        }
    }
    if undoes(shell, "base64 -d", BASE64_STANDARD.encode("yes").as_bytes())? {
        (bytes, decoders) = (BASE64_STANDARD.encode(bytes).into(), format!("|base64 -d{decoders}"));
    }
    Ok((bytes, decoders))
}

/// Whether the board has `decoder`, which turns `sample` into "yes".
fn undoes(shell: &mut Typist, decoder: &str, sample: &[u8]) -> Result<bool> {
    let format = printf_formats(sample, MAX_LINE).concat();
    Ok(shell.run(&format!("printf '{format}'|{decoder}"))?.output.trim() == "yes")
}

fn xz(bytes: &[u8], is_thumb: bool) -> Result<Vec<u8>> {
    let mut options = XzOptions::with_preset(9);
    // Its decoder takes as much memory as the dictionary, and small ones check only CRC-32.
    options.set_check_sum_type(CheckType::Crc32);
    let (lzma, alignment) = (&mut options.lzma_options, if is_thumb { 1 } else { 2 });
    (lzma.dict_size, lzma.nice_len) = (256 << 10, 273);
    (lzma.lc, lzma.lp, lzma.pb) = (1, alignment, alignment);
    if is_thumb {
        options.prepend_pre_filter(FilterType::BcjArmThumb, 0);
    }
    let mut encoder = XzWriter::new(Vec::new(), options)?;
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

fn send_part(
    shell: &mut Typist,
    receive: &str,
    part: &str,
    formats: &[String],
    on_arrival: &mut dyn FnMut(usize),
) -> Result<Option<Ran>> {
    let store = answering(&format!(
        r#"i=0;while [ $i -lt {} ];do eval printf \"\$v$i\";i=$((i+1));done|cat >{part}"#,
        formats.len()
    ));
    let lines: Vec<_> =
        formats.iter().enumerate().map(|(n, format)| format!("#:{n}:{format}:{n}")).collect();
    if !shell.type_line(&format!("{receive};{store}"))?
        || !send_lines(&mut shell.screen, &lines, on_arrival)?
    {
        return Ok(None);
    }
    // BusyBox's sed reads a line ahead.
    shell.screen.send(b"#.\r#.\r");
    shell.answer()
}

/// Returns whether each line's last echo was right.
fn send_lines(
    screen: &mut Screen,
    lines: &[String],
    on_arrival: &mut dyn FnMut(usize),
) -> Result<bool> {
    let (mut due, mut in_flight) = (VecDeque::from_iter(0..lines.len()), VecDeque::new());
    let line_time = screen.port.time_of(MAX_LINE);
    let (mut arrived_at, mut short_echoes) = (Instant::now(), 0);
    screen.heard.clear();
    while !(due.is_empty() && in_flight.is_empty()) {
        // Echoes come first: with slow typing, they tell early that it is still too fast.
        while screen.listen(Duration::ZERO)? {}
        let has_echo = |heard: &[u8]| heard.contains(&b'\n');
        if !has_echo(&screen.heard)
            && in_flight.len() < LINES_IN_FLIGHT
            && let Some(index) = due.pop_front()
        {
            screen.port.write(format!("{}\r", lines[index]).as_bytes());
            in_flight.push_back(index);
            continue;
        }
        let is_answered = screen.wait(STALL + 2 * line_time, has_echo)?;
        let end = screen.heard.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let echo: Vec<_> = screen.heard.drain(..end).collect();
        if contains(&echo, GONE) || arrived_at.elapsed() > GIVE_UP + 20 * line_time {
            return Ok(false);
        }
        let echo = echo.trim_ascii_end();
        if let Some(place) = in_flight.iter().position(|&index| lines[index].as_bytes() == echo) {
            due.extend(in_flight.drain(..place));
            in_flight.pop_front().into_iter().for_each(&mut *on_arrival);
            (arrived_at, short_echoes) = (Instant::now(), 0);
            continue;
        }
        let expected = in_flight.front().map_or(0, |&index| lines[index].len());
        // The rest of a line that a kernel message split is short too.
        short_echoes +=
            usize::from(echo.len() + 2 < expected && (!is_answered || echo.starts_with(b"#")));
        if !is_answered {
            // A damaged byte may have stopped the output.
            screen.port.write(b"\x11");
            due.extend(in_flight.drain(..));
        } else if echo.starts_with(b"#:") {
            due.extend(in_flight.pop_front());
        }
        if short_echoes > LINES_IN_FLIGHT && screen.port.slow_down() {
            (arrived_at, short_echoes) = (Instant::now(), 0);
        }
    }
    Ok(true)
}
