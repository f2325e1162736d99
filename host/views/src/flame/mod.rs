//! Flame graphs in SVG. They are complete without their script, which adds zoom and search.

mod index;

use std::io::{self, Write};

use crate::query::names::shortened;
use crate::query::tree::{CallTree, Kind};
use crate::style::{fitted, xml};

// flame.js repeats these.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 12.0;
const CHARACTER: f64 = 6.7;
const ROW: usize = 17;

const HEADER: usize = 76;
const FOOTER: usize = 12;
/// A taller graph hangs from the top, because a browser opens there and its tip is nearly empty.
const ROWS_ON_A_SCREEN: usize = 40;
/// The narrowest blocks are left out until the rest and the search's index take no more than this.
const MOST_BYTES: usize = 950_000;
/// However large that index is, blocks get this much.
const LEAST_BLOCK_BYTES: usize = 500_000;
const NAME_WIDTH: usize = 160;
/// Narrower blocks are left out. This is a tenth of a pixel.
const NARROWEST: f64 = 0.1 / WIDTH;

pub const SEARCH: &str = include_str!("search.js");

/// Where a node is drawn. The whole graph is 1 wide.
#[derive(Clone, Copy)]
pub struct Placed {
    pub node: usize,
    pub depth: usize,
    pub left: f64,
    pub width: f64,
}

pub struct Block {
    pub place: Placed,
    pub name: String,
    pub detail: String,
    pub fill: String,
    /// The one of the graph's trees that has its node. None for a block above them all.
    pub tree: Option<usize>,
}

pub struct Flame<'a> {
    pub title: &'a str,
    pub subtitle: String,
    /// Colours and their meanings.
    pub legend: Vec<(String, &'static str)>,
    pub blocks: Vec<Block>,
    /// Each with the name of its event.
    pub trees: Vec<(&'a str, &'a CallTree)>,
}

/// Places `root` and the nodes above it, each after its parent.
pub fn layout(tree: &CallTree, root: Placed) -> Vec<Placed> {
    let scale = root.width / tree.nodes[root.node].total.weight.max(1) as f64;
    let mut placed = vec![root];
    let mut next = 0;
    while let Some(&Placed { node, depth, mut left, .. }) = placed.get(next) {
        for &child in &tree.nodes[node].children {
            let width = tree.nodes[child].total.weight as f64 * scale;
            if width >= NARROWEST {
                placed.push(Placed { node: child, depth: depth + 1, left, width });
            }
            left += width;
        }
        next += 1;
    }
    placed
}

/// The hue tells the kind. The shade follows the name, so that neighbours stand apart.
pub fn fill(kind: Kind, name: &str) -> String {
    let hash = crc32fast::hash(name.as_bytes());
    let (a, b) = (hash % 56, (hash >> 8) % 36);
    let (red, green, blue) = match kind {
        Kind::User => (250 - b / 3, 150 + a, 84 + b),
        Kind::Kernel => (118 + b, 176 + a / 2, 232),
        Kind::Marker => (226, 160, 226),
        Kind::State => (160, 212, 176),
        Kind::Group => (208, 208, 204),
    };
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// JavaScript modules as one script, without lines of comment. Their top-level names are unique, so no imports are needed.
pub fn joined(modules: &[&str]) -> String {
    let lines = modules.iter().flat_map(|module| module.split_inclusive('\n'));
    let is_comment = |line: &str| {
        line.starts_with("//")
            || line.starts_with("* ")
            || line == "*/\n"
            || line.starts_with("/**") && (line.ends_with("*/\n") || !line.contains("*/"))
    };
    let kept =
        lines.map(str::trim_start).filter(|line| !line.starts_with("import ") && !is_comment(line));
    kept.map(|line| line.strip_prefix("export ").unwrap_or(line)).collect()
}

impl Flame<'_> {
    /// A block is never wider than its caller's, so none is left hanging.
    fn trim(&mut self, room: usize) {
        let names: Vec<_> = self.blocks.iter().map(|block| &*block.name).collect();
        let names = shortened(&names, NAME_WIDTH);
        self.blocks.iter_mut().zip(names).for_each(|(block, name)| block.name = name);
        self.blocks.sort_by(|a, b| b.place.width.total_cmp(&a.place.width));
        let mut bytes = 0;
        let first_out = self.blocks.iter().position(|block| {
            bytes += block.markup(HEADER + block.place.depth * ROW).len();
            bytes > room
        });
        if let Some(first_out) = first_out {
            let share = 100.0 * self.blocks[first_out].place.width;
            self.subtitle +=
                &format!(" · blocks of {share:.2}% and less are only in `export -f html`");
            self.blocks.truncate(first_out);
        }
    }

    pub fn write(mut self, out: &mut impl Write) -> io::Result<()> {
        let index = index::packed(&self.trees)?;
        self.trim(MOST_BYTES.saturating_sub(index.len()).max(LEAST_BLOCK_BYTES));
        let rows = self.blocks.iter().map(|block| block.place.depth + 1).max().unwrap_or(0);
        let height = HEADER + rows * ROW + FOOTER;
        writeln!(
            out,
            r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="11" fill="#1f2328">
<style>#frames g, #search, #reset {{ cursor: pointer }} #frames g:hover rect, #frames .current rect {{ stroke: #1f2328 }} .hides-match rect {{ stroke: #2e9e5b; stroke-width: 2 }} .match rect {{ fill: #7ee081; stroke: #2e9e5b }}</style>
<rect width="100%" height="100%" fill="#fdfcf9"/>
<g id="frames">"##
        )?;
        for block in &self.blocks {
            let depth = block.place.depth;
            let row = if rows > ROWS_ON_A_SCREEN { depth } else { rows - 1 - depth };
            out.write_all(block.markup(HEADER + row * ROW).as_bytes())?;
        }
        writeln!(out, "</g>")?;
        self.write_header(out)?;
        let script = joined(&[SEARCH, include_str!("flame.js")]);
        writeln!(out, r#"<metadata id="index">{index}</metadata>"#)?;
        writeln!(out, "<script><![CDATA[\n(() => {{\n{script}}})();\n]]></script>\n</svg>")
    }

    /// It comes last, so that the script can hold it over the blocks as they scroll.
    fn write_header(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            r##"<g id="header"><rect width="100%" height="{}" fill="#fdfcf9"/>
<text x="{MARGIN}" y="26" font-size="16" font-weight="bold">{}</text>
<text x="{MARGIN}" y="45" fill="#59636e">{}</text>
<text id="reset" x="{}" y="26" text-anchor="end" fill="#0b5cad" display="none">Reset zoom</text>
<text id="search" x="{}" y="26" text-anchor="end" fill="#0b5cad"/>
<text id="detail" x="{MARGIN}" y="64"/>"##,
            HEADER - 4,
            xml(&fitted(self.title, 96)),
            xml(&fitted(&self.subtitle, 138)),
            WIDTH - MARGIN - 130.0,
            WIDTH - MARGIN,
        )?;
        let mut x = WIDTH - MARGIN;
        for (fill, label) in self.legend.iter().rev() {
            x -= label.len() as f64 * CHARACTER;
            let swatch = format!(
                r#"<rect x="{:.1}" y="36" width="10" height="10" rx="2" fill="{fill}"/>"#,
                x - 14.0
            );
            writeln!(out, r##"{swatch}<text x="{x:.1}" y="45" fill="#59636e">{label}</text>"##)?;
            x -= 28.0;
        }
        writeln!(out, "</g>")
    }
}

impl Block {
    fn markup(&self, y: usize) -> String {
        let span = WIDTH - 2.0 * MARGIN;
        let (x, width) = (MARGIN + self.place.left * span, self.place.width * span);
        let label = match ((width - 6.0) / CHARACTER) as usize {
            ..3 => String::new(),
            room => {
                let name = xml(&fitted(&self.name, room));
                format!(r#"<text x="{:.1}" y="{}">{name}</text>"#, x + 3.0, y + 12)
            }
        };
        format!(
            "<g{}><title>{} ({})</title><rect x=\"{x:.3}\" y=\"{y}\" width=\"{width:.3}\" \
             height=\"{}\" rx=\"2\" fill=\"{}\"/>{label}</g>\n",
            self.tree
                .map(|tree| format!(r#" id="n{tree}-{}""#, self.place.node))
                .unwrap_or_default(),
            xml(&self.name),
            xml(&self.detail),
            ROW - 1,
            self.fill,
        )
    }
}
