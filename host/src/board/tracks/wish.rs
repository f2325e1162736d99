//! What `--tracks` was given.

use stackwire_boards::{Track, TrackSource};

#[derive(Clone, Debug, PartialEq)]
pub enum Wish {
    /// A group, a track's name, a pattern or an event.
    Named(String),
    File(String, Track),
}

impl Wish {
    pub fn is(&self, name: &str) -> bool {
        matches!(self, Self::Named(own) if own == name)
    }
}

pub fn parse_wishes(list: &str) -> Result<Vec<Wish>, String> {
    let is_file = |item: &str| item.split_once('=').is_some_and(|(name, _)| !name.contains('/'));
    let mut items = Vec::<String>::new();
    for piece in list.split(',').map(str::trim) {
        // A PMU's terms have commas, and so do some names in sysfs.
        let goes_on = |last: &&mut String| match is_file(last) {
            true => piece.contains('/') && !piece.contains('=') && !piece.ends_with('/'),
            false => last.matches('/').count() == 1 && !last.starts_with('/'),
        };
        match items.last_mut().filter(goes_on) {
            Some(last) => *last += &format!(",{piece}"),
            None if piece.is_empty() => {}
            None => items.push(piece.into()),
        }
    }
    if items.is_empty() {
        return Err("expected tracks, such as all, cpu,temp or NAME=PATH".into());
    }
    let wish = |item: String| match item.split_once('=').filter(|_| is_file(&item)) {
        Some((name, path)) => of_file(name.trim(), path.trim()),
        None if item.starts_with('/') => Err(format!("a file needs a name, as in mine={item}")),
        None => Ok(Wish::Named(item)),
    };
    items.into_iter().map(wish).collect()
}

fn of_file(name: &str, path: &str) -> Result<Wish, String> {
    if name.is_empty() || !path.starts_with('/') {
        return Err("expected NAME=PATH, with a path on the board that starts at its root".into());
    }
    let total = path.rsplit_once(":total").filter(|it| it.1.bytes().all(|c| c.is_ascii_digit()));
    let width = match total.map(|(_, bits)| (bits, bits.parse())) {
        None | Some(("", _)) => None,
        Some((_, Ok(bits @ 2..=64))) => Some(bits),
        Some((bits, _)) => return Err(format!("a total wraps at 2 to 64 bits, and not at {bits}")),
    };
    let source = TrackSource::File { path: total.map_or(path, |it| it.0).into(), width };
    Ok(Wish::File(name.into(), Track { source, is_total: total.is_some(), scale: 1.0, unit: None }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_and_colons_within_a_path_or_an_event_stay_there() {
        let list = "cpu, a=/sys/xlnx,apm/iio:device0/n:total16,ddr/event=1,id=2/,b = /x,";
        let describe = |wish| match wish {
            Wish::Named(name) => name,
            Wish::File(name, Track { source: TrackSource::File { path, width }, is_total, .. }) => {
                format!("{name} {path} {is_total} {width:?}")
            }
            other => panic!("{other:?}"),
        };
        let found = Vec::from_iter(parse_wishes(list).unwrap().into_iter().map(describe));
        let first = "a /sys/xlnx,apm/iio:device0/n true Some(16)";
        assert_eq!(found, ["cpu", first, "ddr/event=1,id=2/", "b /x false None"]);
        for wrong in ["", "=/x", "a=x", "/sys/x", "a=/x:total99"] {
            assert!(parse_wishes(wrong).is_err(), "{wrong}");
        }
    }
}
