//! The readers' flags, and the plain options that the views get from them.

mod clock;
mod filter;
mod limits;
mod report;
mod sources;
mod weighing;

pub use clock::ClockName;
pub use filter::FilterArgs;
pub use limits::LimitArgs;
pub use report::{ReportArgs, SortName};
pub use sources::SourceArgs;
pub use weighing::WeighingArgs;

/// Takes `2`, `2.5` and `2%`.
fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse::<f64>().ok();
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or("expected a percentage such as 2 or 0.5%")
}
