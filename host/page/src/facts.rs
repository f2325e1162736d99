//! What the page says of the recording itself.

use stackwire_profile::text::printable;
use stackwire_profile::{Profile, Warning, WarningCode};
use stackwire_views::query::{health, moment};
use stackwire_views::text::info;

/// A board without a battery starts in 1970, or in 2000. This is 2001.
const FIRST_TRUE_DATE_NS: i64 = 978_307_200 * 1_000_000_000;

/// The kernel, and the date if any clock knows it.
pub fn system(profile: &Profile) -> String {
    let (metadata, by_board) = (&profile.metadata, profile.clock.unix_ns(0));
    let by_host = || Some(by_board?.saturating_sub(metadata.clock_offset?.board_ahead_ns));
    let date = [by_board, by_host()].into_iter().flatten().find(|&time| time >= FIRST_TRUE_DATE_NS);
    let date = date.map(|time| format!(" · {:.19} UTC", moment::date(time))).unwrap_or_default();
    printable(&format!("Linux {} on {}{date}", metadata.kernel, metadata.arch)).into()
}

/// The warnings for the top of the page, and the rows for its end. Having no PMU is no news.
pub fn warnings_and_rows(profile: &Profile) -> (Vec<String>, Vec<(&'static str, String)>) {
    let one_line = |it: &Warning| it.message.lines().map(printable).collect::<Vec<_>>().join(" ");
    let mut warnings = health::warnings(profile);
    warnings.retain(|warning| !warning.is_remark && warning.code != WarningCode::PmuFallback);
    let is_unset = profile.clock.unix_ns(0).is_some_and(|time| time < FIRST_TRUE_DATE_NS);
    let rows = info::rows(profile).into_iter().filter_map(|(label, value)| match label {
        "Host name" if value == "(none)" => None,
        "Started" if is_unset => Some((label, "The board's clock was not set.".into())),
        // The header's figure is of the selected samples.
        "Whole stacks" => Some((label, format!("{value}, over all events and threads"))),
        _ => Some((label, printable(&value).into())),
    });
    (warnings.iter().map(one_line).collect(), rows.collect())
}
