//! How a typed report becomes JSON, and the shapes that several reports share.

mod shapes;

use std::io::{self, Write};

use serde::Serialize;

pub use shapes::{Frame, Function, Hex, Share, Shares, Stack, StateTimes, Thread, Time, Trigger};

/// On one line. Keys are sorted, so moving or flattening a field does not change the output.
pub fn write_line(out: &mut impl Write, report: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, &serde_json::to_value(report)?)?;
    writeln!(out)
}

/// The same, on many lines.
pub fn write_indented(out: &mut impl Write, report: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, &serde_json::to_value(report)?)?;
    writeln!(out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::written;

    #[test]
    fn keys_are_sorted_whatever_shape_they_come_from() {
        #[derive(Serialize)]
        struct Report {
            wakeups: f64,
            #[serde(flatten)]
            thread: Thread<'static>,
            address: Hex,
        }
        let report = Report { wakeups: 1.0, thread: Thread::default(), address: Hex(255) };
        let expected = r#"{"address":"0xff","comm":null,"pid":null,"tid":null,"wakeups":1.0}"#;
        assert_eq!(written(|out| write_line(out, &report)), format!("{expected}\n"));
    }
}
