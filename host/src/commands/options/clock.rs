//! The values of `--clock`.

use stackwire_views::query::moment::Clock;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum ClockName {
    /// Seconds since the recording began
    #[default]
    Offset,
    /// Unix seconds by the board's clock
    Unix,
    /// Date and time in UTC by the board's clock
    Date,
}

impl From<ClockName> for Clock {
    fn from(name: ClockName) -> Self {
        match name {
            ClockName::Offset => Self::Offset,
            ClockName::Unix => Self::Unix,
            ClockName::Date => Self::Date,
        }
    }
}
