//! The whole call trees, for an SVG's search. The picture leaves narrow blocks out, and a share must not.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde::Serialize;

use crate::query::tree::{CallTree, Kind};

/// The last three have an entry for each node.
#[derive(Serialize)]
struct Tree<'a> {
    event: &'a str,
    /// None for a thread or the root, which a search passes over.
    names: Vec<Option<&'a str>>,
    functions: Vec<usize>,
    /// How far back its parent lies.
    parents: Vec<usize>,
    weights: Vec<u64>,
}

/// As deflated JSON, in base 64.
pub fn packed(trees: &[(&str, &CallTree)]) -> io::Result<String> {
    let trees = Vec::from_iter(trees.iter().map(|&(event, CallTree { functions, nodes })| {
        let unit = nodes.iter().map(|it| it.own.weight).fold(0, common_divisor).max(1);
        Tree {
            event,
            names: functions
                .iter()
                .map(|it| (it.kind != Kind::Group).then_some(&*it.name))
                .collect(),
            functions: nodes.iter().map(|it| it.function).collect(),
            parents: nodes.iter().enumerate().map(|(index, it)| index - it.parent).collect(),
            weights: nodes.iter().map(|it| it.own.weight / unit).collect(),
        }
    }));
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::default());
    deflater.write_all(&serde_json::to_vec(&trees)?)?;
    Ok(BASE64_STANDARD.encode(deflater.finish()?))
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}
