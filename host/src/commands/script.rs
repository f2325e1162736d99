//! `stackwire script`

use anyhow::Result;
use stackwire_views::query::filter::Filter;
use stackwire_views::query::moment::Clock;
use stackwire_views::text::script::Script;
use stackwire_views::text::trace;

use super::input::Input;
use super::{Exit, output};

const EXAMPLES: &str = "\
Examples:
  stackwire script --thread audio --from 1.5s --to 2s
  stackwire script --at 1488124556.773784 --clock unix
  stackwire script --json | jq -r '.frames[0].function'";

/// Print every sample and event, in time order
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// How to show times
    #[arg(long, value_enum, default_value_t)]
    clock: Clock,
    #[command(flatten)]
    filter: Filter,
}

pub fn run(args: Args) -> Result<Exit> {
    let profile = args.input.open()?;
    output::caution(&profile);
    let scope = args.filter.scope(&profile)?;
    if !profile.samples.iter().any(|sample| scope.keeps(sample)) {
        output::explain_emptiness(&profile);
    }
    if profile.metadata.traced_calls.is_some() {
        let clock = (!args.json).then_some(args.clock);
        output::to_stdout(|out| trace::write_recorded(out, &profile, &scope, clock))?;
        return Ok(Exit::Done);
    }
    let mut script = match args.json {
        true => Script::json(&profile),
        false => Script::text(&profile, args.clock),
    };
    output::to_stdout(|out| script.write_all(out, &scope))?;
    Ok(Exit::Done)
}
