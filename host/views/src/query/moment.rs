//! Moments as people paste them: offsets, and the clock times that Wireshark and tcpdump print.

use std::str::FromStr;

use chrono::{DateTime, Days, FixedOffset, Local, NaiveDate, NaiveTime, TimeZone, Utc};
use stackwire_profile::{Profile, units};

const SECOND: i64 = 1_000_000_000;
/// No recording lasts three years, so a number above this is Unix time.
const LONGEST_OFFSET_NS: i64 = 100_000_000 * SECOND;

/// Between two readings. More than this is a step.
const MAX_DRIFT_NS: u64 = 2_000_000;

const FORMS: &str = "expected an offset (1.5, 250ms), Unix seconds (1488124556.773784), \
    a time of day (15:55:56.773784) or a date and time (2017-02-26 15:55:56.773784 UTC)";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Offset(u64),
    Unix(i64),
    /// An offset, unless only Unix time fits: a board may believe that it is 1970.
    Seconds(i64),
    Civil {
        date: Option<NaiveDate>,
        time: NaiveTime,
        zone: Option<FixedOffset>,
    },
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let parsed = match text.strip_prefix('@') {
            Some(unix) => seconds(unix).map(Self::Unix),
            None => seconds(text).map(Self::Seconds).or_else(|| civil(text)).or_else(|| {
                units::parse_duration(text).ok().map(|time| Self::Offset(time.as_nanos() as u64))
            }),
        };
        parsed.ok_or_else(|| FORMS.into())
    }
}

/// Decimal seconds as nanoseconds. A float would lose the microseconds of a Unix time.
fn seconds(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let nanoseconds: i64 = format!("{fraction:0<9.9}").parse().ok()?;
    whole.parse::<i64>().ok()?.checked_mul(SECOND)?.checked_add(nanoseconds)
}

fn civil(text: &str) -> Option<Moment> {
    let is_time = |c: char| c.is_ascii_digit() || matches!(c, ':' | '.' | ',');
    let start = text[..text.find(':')?].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    let (date, rest) = text.split_at(start);
    let (time, zone) = rest.split_at(rest.find(|c| !is_time(c)).unwrap_or(rest.len()));

    let time = time.replace(',', ".");
    let time = ["%H:%M:%S%.f", "%H:%M"]
        .iter()
        .find_map(|form| NaiveTime::parse_from_str(&time, form).ok())?;
    let date = match date.trim_end_matches(['T', ' ']) {
        "" => None,
        date => Some(
            ["%Y-%m-%d", "%b %e, %Y", "%Y/%j", "%Y/%m/%d"]
                .iter()
                .find_map(|form| NaiveDate::parse_from_str(date, form).ok())?,
        ),
    };
    let zone = match zone.trim() {
        "Z" | "UTC" | "GMT" => FixedOffset::east_opt(0),
        zone if zone.starts_with(['+', '-']) => {
            Some(zone.parse().or_else(|_| format!("{zone}00").parse()).ok()?)
        }
        // Wireshark names the zone of the machine that it runs on.
        zone if zone.chars().all(|c| c.is_alphabetic() || matches!(c, ' ' | '.')) => None,
        _ => return None,
    };
    Some(Moment::Civil { date, time, zone })
}

impl Moment {
    /// Nanoseconds into the recording. It can lie before the start or after the end.
    pub fn offset_in(self, profile: &Profile) -> Result<i64, &'static str> {
        let from_unix = |unix| {
            unix_to_offset(profile, unix)
                .ok_or("this recording has no wall-clock time; give an offset such as 1.5s")
        };
        match self {
            Self::Offset(offset) => Ok(offset as i64),
            Self::Unix(unix) => from_unix(unix),
            Self::Seconds(unix @ LONGEST_OFFSET_NS..) => from_unix(unix),
            Self::Seconds(number) => {
                let readings = [Some(number), unix_to_offset(profile, number)];
                let inside = readings.into_iter().flatten().find(|&at| distance(profile, at) == 0);
                Ok(inside.unwrap_or(number))
            }
            Self::Civil { date, time, zone } => {
                let start = DateTime::from_timestamp_nanos(profile.clock.unix_ns(0).unwrap_or(0));
                let first_day = start.date_naive() - Days::new(1);
                let days: Vec<_> = match date {
                    Some(date) => vec![date],
                    None => first_day.iter_days().take(4).collect(),
                };
                // Without a zone it is this machine's time or, as on most boards, UTC.
                let readings =
                    days.iter().map(|day| day.and_time(time)).flat_map(|civil| match zone {
                        Some(zone) => [in_zone(&zone, civil), None],
                        None => [in_zone(&Local, civil), in_zone(&Utc, civil)],
                    });
                let offsets: Result<Vec<_>, _> = readings.flatten().map(from_unix).collect();
                let nearest = offsets?.into_iter().min_by_key(|&at| distance(profile, at));
                nearest.ok_or("that date is out of range")
            }
        }
    }
}

fn in_zone(zone: &impl TimeZone, civil: chrono::NaiveDateTime) -> Option<i64> {
    zone.from_local_datetime(&civil).earliest()?.timestamp_nanos_opt()
}

/// How far an offset lies outside the recording.
fn distance(profile: &Profile, offset: i64) -> u64 {
    u64::try_from(offset).map_or(offset.unsigned_abs(), |at| at.saturating_sub(profile.duration_ns))
}

/// The first offset at which the board's clock read `unix`, or else the one at which it came nearest.
fn unix_to_offset(profile: &Profile, unix: i64) -> Option<i64> {
    let readings = &profile.clock.readings;
    let candidates = readings.iter().enumerate().map(|(index, &(offset, reading))| {
        let ideal = unix.saturating_sub(reading).saturating_add(offset as i64);
        let from = if index == 0 { i64::MIN } else { offset as i64 };
        let to = readings.get(index + 1).map_or(i64::MAX, |next| next.0 as i64);
        let at = ideal.max(from).min(to);
        (at.abs_diff(ideal).saturating_add(distance(profile, at)), at)
    });
    let (miss, at) = candidates.min_by_key(|&(miss, _)| miss)?;
    // The clock has drifted a little since that reading.
    let reading = u64::try_from(at).ok().and_then(|at| profile.clock.unix_ns(at));
    let drift = reading.map_or(0, |reading| reading.saturating_sub(unix));
    Some(if miss == 0 && drift.unsigned_abs() < MAX_DRIFT_NS {
        at.saturating_sub(drift)
    } else {
        at
    })
}

/// How times are shown. The last two are by the board's clock.
#[derive(Clone, Copy)]
pub enum Clock {
    Offset,
    Unix,
    Date,
}

impl Clock {
    /// Falls back to the offset where the recording has no wall-clock time.
    pub fn show(self, profile: &Profile, offset_ns: u64) -> String {
        match (self, profile.clock.unix_ns(offset_ns)) {
            (Self::Unix, Some(unix)) => decimal_seconds(unix),
            (Self::Date, Some(unix)) => date(unix),
            _ => decimal_seconds(offset_ns as i64),
        }
    }
}

/// As `2017-02-26 15:55:56.773784 UTC`.
pub fn date(unix_ns: i64) -> String {
    DateTime::from_timestamp_nanos(unix_ns).format("%Y-%m-%d %H:%M:%S%.6f UTC").to_string()
}

/// As `1488124556.773784`.
pub fn decimal_seconds(nanoseconds: i64) -> String {
    let (sign, micros) =
        (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.unsigned_abs() / 1000);
    format!("{sign}{}.{:06}", micros / 1_000_000, micros % 1_000_000)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn offset(text: &str, readings: &[(u64, i64)]) -> i64 {
        let mut profile = Profile { duration_ns: 60 * SECOND as u64, ..Profile::default() };
        profile.clock.readings = readings.to_vec();
        text.parse::<Moment>().expect(text).offset_in(&profile).expect(text)
    }

    #[test]
    fn every_form_of_wireshark_and_tcpdump_names_the_same_microsecond() {
        for text in [
            "6.773784",
            "6773.784ms",
            "1488124556.773784",
            "1488124556,773784000",
            "@1488124556.773784",
            "15:55:56.773784",
            "2017-02-26 15:55:56.773784",
            "2017-02-26 15:55:56,773784",
            "2017/057 15:55:56.773784",
            "2017-02-26T15:55:56.773784Z",
            "2017-02-26T16:55:56.773784000+0100",
            "2017-02-26 10:55:56.773784 -05:00",
            "Feb 26, 2017 12:55:56.773784000 -03",
            "Feb 26, 2017 15:55:56.773784000 UTC",
        ] {
            assert_eq!(offset(text, &[(0, 1_488_124_550 * SECOND)]), 6_773_784_000, "{text}");
        }
    }

    #[test]
    fn time_of_day_finds_its_date_across_midnight() {
        assert_eq!(offset("00:00:05", &[(0, 1_488_153_590 * SECOND)]), 15 * SECOND);
    }

    #[test]
    fn board_in_1970_takes_its_small_unix_times() {
        assert_eq!(offset("305.5", &[(0, 300 * SECOND)]), 5_500_000_000);
        assert_eq!(offset("35", &[(0, 30 * SECOND)]), 35 * SECOND);
        assert_eq!(offset("@35", &[(0, 30 * SECOND)]), 5 * SECOND);
    }

    #[test]
    fn times_on_both_sides_of_a_clock_step_are_found() {
        let readings = [(0, 300 * SECOND), (10 * SECOND as u64, 1_488_124_550 * SECOND)];
        assert_eq!(offset("@305", &readings), 5 * SECOND);
        assert_eq!(offset("1488124552", &readings), 12 * SECOND);
    }

    proptest! {
        #[test]
        fn no_text_panics(text in "[0-9:.,@/ TZé+-]{0,32}", unix: i64) {
            let mut profile = Profile::default();
            profile.clock.readings = vec![(0, unix)];
            match text.parse::<Moment>() {
                Ok(moment) => drop(moment.offset_in(&profile)),
                Err(message) => prop_assert_eq!(message, FORMS),
            }
        }
    }
}
