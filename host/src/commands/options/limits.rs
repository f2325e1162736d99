//! The flags for the gates of `diff`.

use stackwire_views::diff::gates::Limits;

use super::parse_percent;

#[derive(clap::Args)]
#[command(next_help_heading = "Gates")]
pub struct LimitArgs {
    /// Exit 3 if an event's total grew by more than this
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// Exit 3 if this function, with all that it calls, grew by more than this
    #[arg(long, value_name = "FUNCTION=PERCENT", value_parser = function_limit)]
    fail_function: Vec<(String, f64)>,
}

fn function_limit(text: &str) -> Result<(String, f64), &'static str> {
    let (function, percent) =
        text.rsplit_once('=').ok_or("expected FUNCTION=PERCENT, as in mix=5")?;
    Ok((function.into(), parse_percent(percent)?))
}

impl LimitArgs {
    pub fn limits(&self) -> Limits {
        Limits { fail_above: self.fail_above, fail_function: self.fail_function.clone() }
    }
}
