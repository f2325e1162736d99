//! Durations, sizes and counts, as people type and read them.

use std::time::Duration;

fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..digits].parse().ok()?, text[digits..].trim().to_lowercase()))
}

/// A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = number_and_unit(text).and_then(|(number, unit)| {
        let seconds = match unit.as_str() {
            "ns" => 1e-9,
            "us" | "µs" => 1e-6,
            "ms" | "msec" => 1e-3,
            "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hour" | "hours" => 3600.0,
            _ => return None,
        };
        let nanoseconds = (number * seconds * 1e9).round();
        (nanoseconds < 1e18).then(|| Duration::from_nanos(nanoseconds as u64))
    });
    parsed.ok_or_else(|| "expected a duration such as 10, 10s, 500ms or 2m".into())
}

/// `K`, `KB` and `KiB` all mean 1024 bytes, as they do to perf.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let parsed = number_and_unit(text).and_then(|(number, unit)| {
        let shift = match unit.as_str() {
            "" | "b" => 0,
            "k" | "kb" | "kib" => 10,
            "m" | "mb" | "mib" => 20,
            "g" | "gb" | "gib" => 30,
            _ => return None,
        };
        Some((number * f64::from(1u32 << shift)) as u64)
    });
    parsed.ok_or_else(|| "expected a size such as 16384, 32K or 2MiB".into())
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1024.0 / 1024.0),
    }
}

pub fn duration(nanoseconds: u64) -> String {
    match nanoseconds {
        ..1_000 => format!("{nanoseconds} ns"),
        1_000..1_000_000 => format!("{:.1} µs", nanoseconds as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} ms", nanoseconds as f64 / 1e6),
        _ => format!("{:.2} s", nanoseconds as f64 / 1e9),
    }
}

/// With thousands separated.
pub fn count(number: u64) -> String {
    thousands::Separable::separate_with_commas(&number)
}

/// As `1 sample` or `1,024 samples`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Rounded down, so that only all of `whole` reads as 100%.
pub fn share(part: u64, whole: u64) -> String {
    let thousandths = u128::from(part) * 1000 / u128::from(whole.max(1));
    format!("{}.{}%", thousandths / 10, thousandths % 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_the_spellings_that_people_type() {
        for (text, ms) in [("10", 10_000), ("10s", 10_000), ("500ms", 500), ("1.5 min", 90_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        for text in ["", "s", "-1", "1,5", "10 parsecs", "99999999999999h"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_take_the_spellings_that_people_type() {
        for text in ["32768", "32K", "32k", "32KB", "32KiB", "32 kib"] {
            assert_eq!(parse_size(text), Ok(32768), "{text}");
        }
        assert!(parse_size("32 pages").is_err());
    }

    #[test]
    fn nearly_all_is_not_shown_as_all() {
        assert_eq!(share(99_999, 100_000), "99.9%");
    }
}
