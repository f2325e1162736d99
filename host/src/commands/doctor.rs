//! `stackwire doctor`

use std::io::Write;

use anyhow::{Context, Result};
use stackwire_profile::text::printable;

use super::{Exit, output};
use crate::board::Device;
use crate::board::doctor::{self, Diagnosis, Status};
use crate::link::TargetArgs;
use crate::terminal;

/// Check what works on a board, and show the fix for what does not
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print one JSON object
    #[arg(long, conflicts_with = "print")]
    json: bool,
    /// Print only this, ready to be saved or piped
    #[arg(long, value_name = "WHAT")]
    print: Option<Cure>,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Cure {
    /// The kernel patch that gives tracepoints their stacks
    Patch,
    /// A kernel config fragment with every option that is missing
    Config,
    /// The device-tree node for the PMU's interrupts
    DeviceTree,
}

const EXAMPLES: &str = "\
Examples:
  stackwire doctor root@board
  stackwire doctor root@board --print config > stackwire.cfg
  stackwire doctor root@board --print patch | patch -p1 -d linux";

pub fn run(args: Args) -> Result<Exit> {
    let device = Device::connect(&args.target, &[])?;
    let text = match args.print {
        Some(Cure::Patch) => {
            doctor::patch_for(&device).context("only arm and arm64 kernels need the patch")?.into()
        }
        Some(Cure::DeviceTree) => {
            let node =
                device.basics.board.as_ref().and_then(|board| board.device_tree_fix.as_deref());
            format!("{}\n", node.context("no device-tree fix is known for this board. If it is one that we know, name it with --board.")?.trim())
        }
        Some(Cure::Config) => {
            let lines = Diagnosis::make(&device)?.kernel_config;
            if lines.is_empty() {
                terminal::say("No kernel option is missing.");
            }
            lines.into_iter().map(|line| line + "\n").collect()
        }
        None if args.json => serde_json::to_string_pretty(&Diagnosis::make(&device)?)? + "\n",
        None => table(&Diagnosis::make(&device)?),
    };
    output::to_stdout(|out| out.write_all(text.as_bytes()))?;
    Ok(Exit::Done)
}

fn table(diagnosis: &Diagnosis) -> String {
    let (style, target) = (crate::terminal::stdout_style(), printable(&diagnosis.target));
    let board = diagnosis.board.as_deref().unwrap_or("no board file matches");
    let mut text = format!("{target}: {}, {board}\n\n", diagnosis.arch);
    for check in &diagnosis.checks {
        let status = match check.status {
            Status::Ok => style.paint("32", "ok  "),
            Status::Failed => style.paint("31", "FAIL"),
            Status::Unknown => style.dim("?   "),
        };
        text += &format!("{status}  {:14}  {}\n", check.name, printable(&check.detail));
        for line in check.fix.iter().flat_map(|fix| fix.lines()) {
            text += &format!("{:22}{}\n", "", printable(&line.replace('\t', "    ")));
        }
    }
    if !diagnosis.kernel_config.is_empty() {
        text += &format!(
            "\nAll the kernel options above, for one rebuild: `stackwire doctor {target} --print config`\n"
        );
    }
    text
}
