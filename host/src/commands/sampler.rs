//! Choosing between perf events and ptrace, for `record` and `top`.

use anyhow::Result;

use crate::board::abilities::{self, NoPerf};
use crate::board::{Device, refusal};
use crate::link::TargetArgs;
use crate::plan::Settings;
use crate::terminal;

/// Takes the ptrace sampler where it may, if perf events would give no stacks.
pub fn choose(device: &Device, target: &TargetArgs, settings: Settings) -> Result<Settings> {
    if !target.may_need_ptrace || !device.has_extras {
        return Ok(settings);
    }
    let why = match abilities::try_to_find(device)? {
        Ok(abilities) if abilities.stack_dumps || settings.stack_size() == 0 => {
            return Ok(settings);
        }
        Ok(_) => "This kernel's perf events cannot copy stacks",
        Err(failure) if failure.errno == refusal::errno::ENOSYS => "This kernel has no perf events",
        Err(_) => "This user may not use perf events",
    };
    terminal::say(format_args!("{why}, so the ptrace sampler is used. It sees user mode only."));
    Ok(Settings { ptrace: true, ..settings })
}

/// Adds the command to type, if the error is that the kernel opens no perf event.
pub fn advise(error: anyhow::Error, device: &Device, could_serve: bool) -> anyhow::Error {
    if !error.is::<NoPerf>() {
        return error;
    }
    let command = match could_serve {
        true => with_ptrace(std::env::args_os().skip(1).map(|word| word.to_string_lossy().into())),
        false => refusal::ptrace_command(&device.basics),
    };
    anyhow::anyhow!("{error}\n{}", refusal::try_ptrace(&command))
}

fn with_ptrace(words: impl Iterator<Item = String>) -> String {
    let mut words: Vec<_> = words.collect();
    let flags = words.iter().position(|word| word == "--").unwrap_or(words.len());
    let job = words.split_off(flags);
    if let Some(at) = words.iter().position(|word| word.starts_with("--sampler")) {
        words.drain(at..=at + usize::from(words[at] == "--sampler"));
    }
    let all = words.iter().map(String::as_str).chain(["--sampler", "ptrace"]);
    let quoted = all.chain(job.iter().map(String::as_str)).map(|word| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@=,+".contains(c);
        match word.is_empty() || !word.chars().all(is_plain) {
            true => crate::link::quote(word),
            false => word.into(),
        }
    });
    format!("stackwire {}", Vec::from_iter(quoted).join(" "))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_advice_is_the_users_own_command_ready_to_paste() {
        let words = ["record", "b", "--sampler", "perf", "--", "sh", "-c", "it's --sampler"];
        assert_eq!(
            super::with_ptrace(words.into_iter().map(String::from)),
            r"stackwire record b --sampler ptrace -- sh -c 'it'\''s --sampler'"
        );
    }
}
