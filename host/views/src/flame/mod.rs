//! Flame graphs in SVG. They are complete without their script, which adds zoom and search.

use std::io::{self, Write};

use crate::query::tree::{CallTree, Kind};
use crate::style::{fitted, xml};

// flame.js repeats these.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 12.0;
const CHARACTER: f64 = 6.7;

const ROW: usize = 17;
const HEADER: usize = 62;
const FOOTER: usize = 34;
/// Narrower blocks are left out. This is a tenth of a pixel.
const NARROWEST: f64 = 0.1 / WIDTH;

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
}

pub struct Flame<'a> {
    pub title: &'a str,
    pub subtitle: String,
    /// Colours and their meanings.
    pub legend: Vec<(String, &'static str)>,
    pub blocks: Vec<Block>,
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

impl Flame<'_> {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let rows = self.blocks.iter().map(|block| block.place.depth + 1).max().unwrap_or(0);
        let height = HEADER + rows * ROW + FOOTER;
        writeln!(
            out,
            r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="11" fill="#1f2328">
<style>#frames g, #search {{ cursor: pointer }} #frames g:hover rect {{ stroke: #1f2328 }} .match rect {{ fill: #7ee081 }}</style>
<rect width="100%" height="100%" fill="#fdfcf9"/>
<text x="{MARGIN}" y="26" font-size="16" font-weight="bold">{}</text>
<text x="{MARGIN}" y="45" fill="#59636e">{}</text>
<text id="search" x="{}" y="26" text-anchor="end" fill="#0b5cad"/>
<text id="detail" x="{MARGIN}" y="{}"/>"##,
            xml(&fitted(self.title, 96)),
            xml(&fitted(&self.subtitle, 128)),
            WIDTH - MARGIN,
            height - 12,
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
        writeln!(out, r#"<g id="frames">"#)?;
        for block in &self.blocks {
            block.write(out, HEADER + (rows - 1 - block.place.depth) * ROW)?;
        }
        writeln!(out, "</g>\n<script><![CDATA[\n{}]]></script>\n</svg>", include_str!("flame.js"))
    }
}

impl Block {
    fn write(&self, out: &mut impl Write, y: usize) -> io::Result<()> {
        let span = WIDTH - 2.0 * MARGIN;
        let (x, width) = (MARGIN + self.place.left * span, self.place.width * span);
        let room = ((width - 6.0) / CHARACTER) as usize;
        let label = if room < 3 { String::new() } else { xml(&fitted(&self.name, room)) };
        writeln!(
            out,
            r#"<g><title>{} ({})</title><rect x="{x:.3}" y="{y}" width="{width:.3}" height="{}" rx="2" fill="{}"/><text x="{:.1}" y="{}">{label}</text></g>"#,
            xml(&self.name),
            xml(&self.detail),
            ROW - 1,
            self.fill,
            x + 3.0,
            y + 12,
        )
    }
}
