//! A selection as a flame graph. Several events stand side by side, as wide as their sample counts.

use std::io::{self, Write};

use stackwire_profile::units::counted;

use crate::flame::{self, Block, Flame, Placed};
use crate::query::health;
use crate::query::selection::Selection;
use crate::query::tree::{CallTree, Kind, ROOT};

pub fn write(out: &mut impl Write, selection: &Selection, title: &str) -> io::Result<()> {
    let samples = selection.sample_count();
    let several = selection.series.len() > 1;
    let mut blocks = vec![Block {
        place: Placed { node: ROOT, depth: 0, left: 0.0, width: 1.0 },
        name: "all".into(),
        detail: format!("{}, 100%", counted(samples, "sample")),
        fill: flame::fill(Kind::Group, ""),
        tree: None,
    }];
    let mut left = 0.0;
    let sampled =
        Vec::from_iter(selection.series.iter().filter(|series| !series.samples.is_empty()));
    let trees =
        Vec::from_iter(sampled.iter().map(|series| CallTree::new(selection.profile, series)));
    for (index, (series, tree)) in sampled.iter().zip(&trees).enumerate() {
        let width = tree.total().samples as f64 / samples as f64;
        let root = Placed { node: ROOT, depth: usize::from(several), left, width };
        for place in flame::layout(tree, root).into_iter().skip(usize::from(!several)) {
            let (function, cost) = (tree.function(place.node), tree.nodes[place.node].total);
            let share = cost.percent_of(tree.total());
            let mut detail = format!("{}, {share:.2}%", counted(cost.samples, "sample"));
            if cost.weight != cost.samples {
                detail += &format!(", {}", series.amount(cost.weight));
            }
            if !function.module.is_empty() {
                detail += &format!(", in {}", function.module);
            }
            let name = if place.node == ROOT { &series.name } else { &function.name };
            let fill = flame::fill(function.kind, name);
            blocks.push(Block { place, name: name.clone(), detail, fill, tree: Some(index) });
        }
        left += width;
    }
    let events: Vec<_> = selection.series.iter().map(|series| series.name.as_str()).collect();
    let metadata = &selection.profile.metadata;
    let mut subtitle = format!("{} of {}", counted(samples, "sample"), events.join(", "));
    subtitle += &format!(" on {}, Linux {}", metadata.arch, metadata.kernel);
    for defect in health::defects(selection.profile) {
        subtitle += &format!(" · {}", defect.code.to_string().replace('-', " "));
    }
    let legend = [(Kind::User, "user"), (Kind::Kernel, "kernel"), (Kind::Marker, "not whole")];
    let legend = legend.map(|(kind, label)| (flame::fill(kind, ""), label)).into();
    let trees = sampled.iter().map(|series| &*series.name).zip(&trees).collect();
    Flame { title, subtitle, legend, blocks, trees }.write(out)
}

#[cfg(test)]
mod tests {
    use stackwire_profile::examples::{HOSTILE, awkward};

    use super::*;
    use crate::testing::{everything, written};

    #[test]
    fn picture_is_well_formed_holds_every_event_and_keeps_names_as_text() {
        let svg = written(|out| write(out, &everything(&awkward()), HOSTILE));
        let document = roxmltree::Document::parse(&svg).unwrap();
        let tags = |name| document.descendants().filter(move |node| node.has_tag_name(name));
        let titles: Vec<_> = tags("title").filter_map(|node| node.text()).collect();
        assert!(titles.contains(&"all (13 samples, 100%)"), "{titles:?}");
        for start in ["net:net_dev_xmit (2 samples", "[incomplete: truncated] (1", "a;b </script>"]
        {
            assert!(titles.iter().any(|title| title.starts_with(start)), "{start}");
        }
        assert_eq!((tags("script").count(), tags("i").count()), (1, 0));
    }
}
