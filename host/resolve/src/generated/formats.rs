//! Perf maps and jitdumps, read as they grow.

use rustc_hash::FxHashMap;
use stackwire_profile::{Symbol, text};

pub const MAX_FILE: u64 = 256 << 20;
const MAX_PIECE: u64 = 64 << 20;
const MAX_NAME: usize = 4096;
const BUCKET: u64 = 4096;
const MAX_BUCKET_ENTRIES: usize = 16 << 20;

const JITDUMP: &[u8] = b"DTiJ";
const CODE_LOAD: u64 = 0;
const CODE_MOVE: u64 = 1;

/// One function's code.
pub struct Piece {
    pub start: u64,
    size: u64,
    name: Box<str>,
    /// Of its line or record in the file.
    pub offset: u64,
    pub time: Option<u64>,
}

#[derive(Default)]
pub struct Pieces {
    all: Vec<Piece>,
    /// For each stretch of memory, the pieces that reach into it, in the order of the file.
    buckets: FxHashMap<u64, Vec<u32>>,
    bucket_entries: usize,
    /// A jitdump numbers its pieces, to say that one has moved.
    by_number: FxHashMap<u64, usize>,
    /// The start of a line or a record whose end has yet to come, and its offset.
    rest: Vec<u8>,
    offset: u64,
    is_jitdump: bool,
}

type Fault = &'static str;

impl Pieces {
    /// Reads all that it can, and gives the first fault.
    pub fn extend(&mut self, more: &[u8]) -> Result<(), Fault> {
        let mut bytes = std::mem::take(&mut self.rest);
        bytes.extend_from_slice(more);
        self.is_jitdump |= self.offset == 0 && bytes.starts_with(JITDUMP);
        let (mut rest, mut outcome) = (&bytes[..], Ok(()));
        while let Some(len) = self.next_length(rest) {
            if len == 0 {
                return Err("a record has no length");
            }
            let item = rest.split_off(..len).unwrap_or_default();
            let read = match (self.is_jitdump, self.offset) {
                (true, 0) => Ok(()),
                (true, _) => self.read_record(item).ok_or("a record is unsound"),
                (false, _) => self.read_line(item).ok_or("a line is not `START SIZE NAME`"),
            };
            (outcome, self.offset) = (outcome.and(read), self.offset + len as u64);
        }
        self.rest = rest.to_vec();
        outcome
    }

    /// None until the whole line or record is there.
    fn next_length(&self, bytes: &[u8]) -> Option<usize> {
        match self.is_jitdump {
            true => Some(number(bytes, if self.offset == 0 { 8 } else { 4 }, 4)? as usize)
                .filter(|&len| len <= bytes.len()),
            false => Some(bytes.iter().position(|&byte| byte == b'\n')? + 1),
        }
    }

    fn read_line(&mut self, line: &[u8]) -> Option<()> {
        let line = text::lossless(line.trim_ascii());
        if line.is_empty() {
            return Some(());
        }
        let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
        let (start, rest) = line.split_once([' ', '\t'])?;
        let (size, name) = rest.trim_start().split_once([' ', '\t'])?;
        self.add(hex(start)?, hex(size)?, name.trim_start().into(), None)
    }

    fn read_record(&mut self, record: &[u8]) -> Option<()> {
        let field = |at| number(record, at, 8);
        let (start, size, id, name) = match number(record, 0, 4)? {
            CODE_LOAD => {
                let name = std::ffi::CStr::from_bytes_until_nul(record.get(56..)?).ok()?;
                (field(32)?, field(40)?, field(48)?, text::lossless(name.to_bytes()).into())
            }
            CODE_MOVE => (
                field(40)?,
                field(48)?,
                field(56)?,
                self.all.get(*self.by_number.get(&field(56)?)?)?.name.clone(),
            ),
            _ => return Some(()),
        };
        let index = self.all.len();
        self.add(start, size, name, field(8))?;
        self.by_number.insert(id, index);
        Some(())
    }

    fn add(&mut self, start: u64, size: u64, name: Box<str>, time: Option<u64>) -> Option<()> {
        let end =
            start.checked_add(size).filter(|_| size <= MAX_PIECE && name.len() <= MAX_NAME)?;
        let buckets = start / BUCKET..end.div_ceil(BUCKET);
        self.bucket_entries += (buckets.end - buckets.start) as usize;
        (self.bucket_entries <= MAX_BUCKET_ENTRIES).then_some(())?;
        buckets
            .for_each(|bucket| self.buckets.entry(bucket).or_default().push(self.all.len() as u32));
        self.all.push(Piece { start, size, name, offset: self.offset, time });
        Some(())
    }

    /// Oldest first.
    pub fn holding(&self, address: u64) -> impl Iterator<Item = &Piece> {
        let near = self.buckets.get(&(address / BUCKET)).into_iter().flatten();
        near.map(|&index| &self.all[index as usize])
            .filter(move |piece| address.wrapping_sub(piece.start) < piece.size)
    }
}

fn number(bytes: &[u8], at: usize, size: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..size].copy_from_slice(bytes.get(at..at + size)?);
    Some(u64::from_le_bytes(word))
}

impl Piece {
    /// The function as its programmer knows it, whichever tier compiled it.
    pub fn symbol(&self) -> Symbol {
        let python = || {
            self.name.strip_prefix("py::")?.split_once(':').map(|(name, file)| (name.into(), file))
        };
        let (function, file) = python()
            .or_else(|| self.javascript())
            .map_or((self.name.to_string(), None), |(name, file)| (name, Some(file.into())));
        Symbol { function: Some(function), file, line: None }
    }

    pub fn is_python(&self) -> bool {
        self.name.starts_with("py::")
    }

    /// V8 writes `JS:*name /path/file.js:12:3`.
    fn javascript(&self) -> Option<(String, &str)> {
        let (kind, rest) = self.name.split_once(':')?;
        ["JS", "LazyCompile", "Function", "InterpretedFunction", "Script", "Eval"]
            .contains(&kind)
            .then_some(())?;
        let rest = rest.trim_start_matches(['*', '~', '^', '+', '\'']);
        let split = rest.find(" /").or_else(|| rest.find(" file:")).or_else(|| rest.rfind(' '))?;
        let (name, place) = (&rest[..split], &rest[split + 1..]);
        let file = place.trim_end_matches(|c: char| c.is_ascii_digit() || c == ':');
        let anonymous = || format!("(anonymous {})", place.rsplit('/').next().unwrap_or_default());
        Some((if name.is_empty() { anonymous() } else { name.into() }, file))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn names(pieces: &Pieces, address: u64) -> Vec<(String, Option<String>)> {
        pieces
            .holding(address)
            .map(Piece::symbol)
            .map(|it| (it.function.unwrap(), it.file))
            .collect()
    }

    fn jitdump() -> Vec<u8> {
        let record = |kind: u32, fields: &[u64], name: &[u8]| {
            let body: Vec<_> =
                fields.iter().flat_map(|it| it.to_le_bytes()).chain(name.iter().copied()).collect();
            [&kind.to_le_bytes()[..], &(8 + body.len() as u32).to_le_bytes(), &body].concat()
        };
        let header = [JITDUMP, &[1, 0, 0, 0, 40, 0, 0, 0], &[0; 28]].concat();
        let load = record(0, &[500, 1, 0x1000, 0x1000, 16, 7], b"mix\0code");
        [
            header,
            load,
            record(3, &[550], b""),
            record(1, &[600, 1, 0x9000, 0x1000, 0x9000, 16, 7], b""),
        ]
        .concat()
    }

    #[test]
    fn each_runtimes_lines_give_plain_names() {
        let map = "0x1000 0x10 JS:*get size /my app/a.js:3:9\r\n\n1000  10\tLazyCompile:~ node:fs:7\n\
                   1000 10 py::Mixer.run:/w/a.py\nnonsense\n1000 10 TRACE_1::a.lua:4\n1000 10 cut off";
        let mut pieces = Pieces::default();
        assert!(pieces.extend(map.as_bytes()).is_err());
        let expected = [
            ("get size", Some("/my app/a.js")),
            ("(anonymous node:fs:7)", Some("node:fs")),
            ("Mixer.run", Some("/w/a.py")),
            ("TRACE_1::a.lua:4", None),
        ];
        assert_eq!(
            names(&pieces, 0x100f),
            expected.map(|(name, file)| (name.into(), file.map(String::from)))
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn a_jitdump_reads_the_same_in_any_pieces(size in 4..200usize) {
            let mut pieces = Pieces::default();
            jitdump().chunks(size).try_for_each(|part| pieces.extend(part)).unwrap();
            prop_assert_eq!(names(&pieces, 0x9008), [("mix".into(), None)]);
            prop_assert_eq!(pieces.holding(0x1000).next().unwrap().time, Some(500));
        }

        #[test]
        fn damage_never_gives_a_piece_that_lacks_the_address(edits in prop::collection::vec((4..180usize, any::<u8>()), 6)) {
            let (mut bytes, mut pieces) = (jitdump(), Pieces::default());
            edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            let _ = pieces.extend(&bytes);
            prop_assert!(pieces.holding(0x1008).all(|piece| piece.start <= 0x1008 && piece.symbol().function.is_some()));
        }
    }
}
