//! What `stat` measures: a total for each event and run.

use super::{Arch, Unit};

pub struct Counted {
    pub arch: Arch,
    pub runs: usize,
    /// By name. An error says why the event cannot be counted.
    pub events: Vec<(String, Result<Series, String>)>,
}

pub struct Series {
    pub unit: Unit,
    /// One for each run, scaled up if the counter was shared.
    pub values: Vec<u64>,
    pub running_fraction: f64,
}

impl Series {
    pub fn mean(&self) -> f64 {
        self.values.iter().map(|&value| value as f64).sum::<f64>() / self.values.len().max(1) as f64
    }

    /// Of a sample: 0 for a single run.
    pub fn stddev(&self) -> f64 {
        let mean = self.mean();
        let squares: f64 = self.values.iter().map(|&value| (value as f64 - mean).powi(2)).sum();
        (squares / (self.values.len().max(2) - 1) as f64).sqrt()
    }

    pub fn range(&self) -> [u64; 2] {
        [self.values.iter().min(), self.values.iter().max()]
            .map(|value| value.copied().unwrap_or(0))
    }
}
