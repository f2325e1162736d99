//! Files from the servers in `DEBUGINFOD_URLS`.
//!
//! The system's `curl` fetches them, so its proxies and certificates apply, as ssh's settings do.

use std::process::{Command, Stdio};

use stackwire_profile::{Warning, WarningCode};

use super::elf_file::MAX_FILE;

/// What curl exits with when the server answers that it has no such file.
const NOT_THERE: [i32; 2] = [22, 37];

/// Tells the user what is being waited for, until its result is dropped.
pub type ShowWait = fn(&str) -> Box<dyn std::any::Any>;

pub struct Servers {
    urls: Vec<String>,
    pub show_wait: Option<ShowWait>,
}

impl Servers {
    pub fn from_environment() -> Self {
        let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        Self { urls: urls.map(String::from).collect(), show_wait: None }
    }

    /// `kind` is `executable` or `debuginfo`. A server that cannot be reached is not tried again.
    pub fn fetch(
        &mut self,
        build_id: &str,
        kind: &str,
        warnings: &mut Vec<Warning>,
    ) -> Option<Vec<u8>> {
        let mut found = None;
        self.urls.retain(|server| {
            if found.is_some() {
                return true;
            }
            let _shown =
                self.show_wait.map(|show| show(&format!("Asking {server} for {build_id}")));
            let result =
                download(&format!("{}/buildid/{build_id}/{kind}", server.trim_end_matches('/')));
            let warn = |why| {
                warnings.push(Warning::new(
                    WarningCode::DebuginfodFailed,
                    format!("cannot use {server} of DEBUGINFOD_URLS: {why}"),
                ))
            };
            result.map(|bytes| found = bytes).map_err(warn).is_ok()
        });
        found
    }
}

fn download(url: &str) -> Result<Option<Vec<u8>>, String> {
    let output = Command::new("curl")
        .args(["--silent", "--show-error", "--fail", "--location", "--globoff"])
        .args(["--connect-timeout", "5", "--speed-limit", "1024", "--speed-time", "60"])
        .args(["--max-filesize", &MAX_FILE.to_string(), "--url", url])
        .stdin(Stdio::null())
        .output()
        .map_err(|error| format!("cannot run curl ({error}). Install it."))?;
    match output.status.code() {
        Some(0) => Ok(Some(output.stdout)),
        Some(code) if NOT_THERE.contains(&code) => Ok(None),
        _ => Err(String::from_utf8_lossy(&output.stderr).trim().into()),
    }
}
