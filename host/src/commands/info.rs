//! `stackwire info`

use std::io::Write;

use anyhow::Result;

use super::input::Input;
use super::{Exit, output};
use crate::views::text::Style;
use crate::views::{health, info};

/// Show what was recorded, and how well
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stackwire info\n  stackwire info old.rec --json")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Exit> {
    let profile = args.input.open()?;
    health::warn_of_defects(&profile);
    output::to_stdout(|out| match args.json {
        true => writeln!(out, "{:#}", info::json(&profile)),
        false => info::write_text(out, &profile, Style::of_stdout()),
    })?;
    Ok(Exit::Done)
}
