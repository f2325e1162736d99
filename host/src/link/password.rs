//! Passwords come from the environment or a prompt. An argument would show in `ps`.

use anyhow::{Result, anyhow};

const VARIABLE: &str = "STACKWIRE_PASSWORD";

/// `purpose` completes "Password for ...".
pub fn ask(purpose: &str) -> Result<String> {
    if let Ok(password) = std::env::var(VARIABLE) {
        return Ok(password);
    }
    let prompt = format!("Password for {}: ", stackwire_profile::text::printable(purpose));
    crate::terminal::without_progress(|| rpassword::prompt_password(prompt))
        .map_err(|_| anyhow!("a password is needed for {purpose}, and there is no terminal to ask on. Set {VARIABLE}."))
}
