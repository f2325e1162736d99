//! Crashes and hangs, as `crash` and `stacks` print them. No filter of the page bears on those.

use std::io;

use serde::Serialize;
use stackwire_profile::Profile;
use stackwire_profile::listing::Disassembler;
use stackwire_profile::units::counted;
use stackwire_views::style::Style;
use stackwire_views::{crash, stacks};

const MOST_CRASHES: usize = 100;
const STYLE: Style = Style { colour: true, columns: 160 };

#[derive(Serialize)]
pub struct Transcript {
    title: String,
    /// Each is a terminal's code for its style, and some text.
    pieces: Vec<(String, String)>,
}

impl Transcript {
    fn new(title: String, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<Self> {
        let mut text = b"m".to_vec();
        write(&mut text)?;
        // The board's text has no escape left in it, so each of these is ours.
        let pieces = String::from_utf8_lossy(&text);
        let pieces =
            pieces.split("\x1b[").filter_map(|it| it.split_once('m')).filter(|it| !it.1.is_empty());
        Ok(Self { title, pieces: pieces.map(|(code, text)| (code.into(), text.into())).collect() })
    }
}

pub fn all(profile: &Profile, code: &mut dyn Disassembler) -> io::Result<Vec<Transcript>> {
    let mut all = Vec::new();
    if let Some(report) =
        stacks::Report::new(profile, &mut |module, address| code.variable(module, address))
    {
        all.push(Transcript::new("Where every thread was".into(), |out| {
            stacks::write_text(out, &report, STYLE)
        })?);
    }
    let crashes = crash::crashes(profile).count();
    for (it, number) in crash::crashes(profile).take(MOST_CRASHES).zip(1..) {
        let (explained, mut title) = (crash::explain(profile, it, code), String::from("Crash"));
        title.extend((crashes > 1).then(|| format!(" {number} of {crashes}, the latest first")));
        if number == MOST_CRASHES && crashes > number {
            title += &format!(
                ". `stackwire crash -n 0` shows the other {}",
                counted((crashes - number) as u64, "one")
            );
        }
        all.push(Transcript::new(title, |out| {
            crash::write_text(out, &explained, crash::Detail::Process, STYLE)
        })?);
    }
    Ok(all)
}
