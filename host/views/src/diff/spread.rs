//! How much runs of the same thing differ.

/// Several measurements of one quantity.
#[derive(Clone, Copy)]
pub struct Spread {
    pub runs: u64,
    pub mean: f64,
    pub stddev: f64,
}

impl Spread {
    pub fn of(values: &[f64]) -> Self {
        let runs = values.len() as f64;
        let mean = values.iter().sum::<f64>() / runs;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Self { runs: runs as u64, mean, stddev: (squares / (runs - 1.0).max(1.0)).sqrt() }
    }
}

/// Half of Welch's 95% interval for the difference of the means.
pub fn noise(sides: [Spread; 2]) -> f64 {
    // A side with one run is taken to vary as much as the other.
    if let [Spread { runs: 1, .. }, many @ Spread { runs: 2.., .. }]
    | [many @ Spread { runs: 2.., .. }, Spread { runs: 1, .. }] = sides
    {
        let runs = many.runs as f64;
        return student_t(runs - 1.0) * many.stddev * (1.0 + 1.0 / runs).sqrt();
    }
    let (mut variance, mut spread) = (0.0, 0.0);
    for Spread { runs, stddev, .. } in sides.into_iter().filter(|side| side.runs > 1) {
        let of_mean = stddev.powi(2) / runs as f64;
        variance += of_mean;
        spread += of_mean.powi(2) / (runs - 1) as f64;
    }
    if variance == 0.0 { 0.0 } else { student_t(variance.powi(2) / spread) * variance.sqrt() }
}

/// The two-sided 95% point of Student's distribution.
fn student_t(degrees_of_freedom: f64) -> f64 {
    match degrees_of_freedom.round() {
        ..=1.0 => 12.71,
        2.0 => 4.30,
        degrees => 1.96 + 2.37 / degrees + 3.7 / degrees.powi(2),
    }
}
