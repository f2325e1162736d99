//! What the page draws of one row, and the way from times to pixels.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use stackwire_profile::Slice;

use crate::item::Item;
use crate::panels::moment;

const LABEL_PIXELS: f64 = 36.0;
const TICK_PIXELS: f64 = 110.0;

/// The time that the timeline shows, across so many pixels.
#[derive(Clone, Copy)]
pub struct Scale {
    pub from: u64,
    pub to: u64,
    pub pixels: f64,
}

/// A row, or without one a heading or a button.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Strip {
    pub row: Option<usize>,
    pub name: String,
    pub note: String,
    pub class: &'static str,
    pub indent: usize,
    pub change: Value,
    pub is_picked: bool,
    pub is_dimmed: bool,
    pub height: f64,
    /// By colour: for each its left edge, its width, its bottom's height and its own.
    pub bars: BTreeMap<&'static str, Vec<[i32; 4]>>,
    /// Points, with None where the line breaks.
    pub line: Vec<Option<[f32; 2]>>,
    /// A left edge, a width and a text.
    pub labels: Vec<(i32, i32, String)>,
    /// Colours and their meanings.
    pub legend: Vec<(&'static str, String)>,
}

impl Scale {
    pub fn length(self) -> f64 {
        self.to.saturating_sub(self.from).max(1) as f64
    }

    /// What lies outside is put just beyond the edge.
    pub fn x(self, time: u64) -> f64 {
        ((time as f64 - self.from as f64) / self.length() * self.pixels)
            .clamp(-4.0, self.pixels + 4.0)
    }

    pub fn time(self, x: f64) -> u64 {
        (self.from as f64 + x / self.pixels * self.length()).round() as u64
    }

    /// Adds to each of some equal columns the part of it that a slice covers, times a factor.
    pub fn spread(self, columns: &mut [f64], slice: &Slice<Item>, factor: f64) {
        let [left, right] =
            [slice.from_ns, slice.to_ns].map(|it| self.x(it) / self.pixels * columns.len() as f64);
        for (index, column) in
            columns.iter_mut().enumerate().take(right.ceil() as usize).skip(left as usize)
        {
            *column += factor * (right.min(index as f64 + 1.0) - left.max(index as f64));
        }
    }

    pub fn ticks(self) -> Vec<(f64, String)> {
        let least = ((self.length() * TICK_PIXELS / self.pixels) as u64).max(1);
        let power = 10u64.pow(least.ilog10());
        let step = [1, 2, 5]
            .map(|it| it * power)
            .into_iter()
            .find(|&it| it >= least)
            .unwrap_or(10 * power);
        let times = (self.from.div_ceil(step)..).map(|it| it * step);
        times
            .map(|it| (self.x(it), moment(it, step)))
            .take_while(|it| it.0 < self.pixels - TICK_PIXELS / 2.0)
            .collect()
    }
}

impl Strip {
    /// It is at least a pixel each way, and joins the one before it if it is as tall.
    pub fn bar(&mut self, colour: &'static str, left: f64, right: f64, bottom: f64, height: f64) {
        let (bars, left) = (self.bars.entry(colour).or_default(), left.round() as i32);
        let bar = [
            left,
            (right.round() as i32 - left).max(1),
            bottom.round() as i32,
            (height.round() as i32).max(1),
        ];
        match bars.last_mut() {
            Some(last) if last[2..] == bar[2..] && last[0] + last[1] >= left => {
                last[1] = last[1].max(left + bar[1] - last[0])
            }
            Some(last) if last[..3] == bar[..3] => last[3] = last[3].max(bar[3]),
            _ => bars.push(bar),
        }
    }

    /// Each layer has a value for each of some equal columns, and stands on those before it.
    pub fn stack(&mut self, layers: &[(&'static str, Vec<f64>)], scale: Scale, top: f64) {
        let mut filled = vec![0.0f64; layers.first().map_or(0, |it| it.1.len())];
        let (width, unit) =
            (scale.pixels / filled.len() as f64, self.height / top.max(f64::MIN_POSITIVE));
        for (colour, columns) in layers {
            for (index, value) in columns.iter().enumerate().filter(|it| *it.1 > 0.0) {
                let (left, bottom) = (index as f64 * width, filled[index].round());
                filled[index] += (value * unit).max(1.0);
                self.bar(colour, left, left + width, bottom, filled[index].round() - bottom);
            }
        }
    }

    pub fn label(&mut self, left: f64, right: f64, text: impl FnOnce() -> String) {
        let left = left.max(0.0);
        self.labels.extend(
            (right - left >= LABEL_PIXELS).then(|| (left as i32, (right - left) as i32, text())),
        );
    }
}
