//! A profile's large tables as columns of small differences, which deflate far better than rows.

use std::collections::BTreeSet;
use std::mem::take;

use serde::{Deserialize, Serialize};
use stackwire_profile::allocations::{Allocation, Process};
use stackwire_profile::blocking::Calls;
use stackwire_profile::spans::{Marked, Span, SpanEnd};
use stackwire_profile::{Excerpt, Gaps, Instant, Job, Metadata, Slices, Stretch, Thread, Track};
use stackwire_profile::{
    Location, LocationId, Module, ModuleId, Point, Profile, Sample, StackId, Symbol, Via,
};
use stackwire_views::query::numbering::Numbering;

fn steps(values: impl Iterator<Item = u64>) -> Vec<i64> {
    let mut last = 0;
    values.map(|value| value.wrapping_sub(std::mem::replace(&mut last, value)) as i64).collect()
}

fn sums(steps: Vec<i64>) -> impl Iterator<Item = u64> {
    steps.into_iter().scan(0u64, |sum, step| {
        *sum = sum.wrapping_add_signed(step);
        Some(*sum)
    })
}

/// A *site* is all of a sample but its time, count and period. A *manner* is a site without its stacks.
#[derive(Serialize, Deserialize)]
pub struct Rows {
    /// Each has the period of one of its samples, and its own payload.
    manners: Vec<(Sample, Vec<u8>)>,
    site_manners: Vec<usize>,
    user_stacks: Vec<i64>,
    kernel_stacks: Vec<u32>,
    sites: Vec<i64>,
    times: Vec<i64>,
    counts: Vec<u32>,
    /// Less that of its manner, for each that it counts.
    periods: Vec<i64>,
}

impl Rows {
    pub fn new(samples: &[Sample], payloads: &[u8]) -> Self {
        let (mut manners, mut sites, mut usual) =
            (Numbering::default(), Numbering::default(), Vec::new());
        let numbers = Vec::from_iter(samples.iter().map(|it| {
            let (user_stack, kernel_stack) = Default::default();
            let bare = Sample {
                offset_ns: 0,
                period: 0,
                count: 0,
                payload_start: 0,
                user_stack,
                kernel_stack,
                ..*it
            };
            let manner =
                manners.number((bare, &payloads[it.payload_start..][..it.payload_len.into()]));
            usual.extend((manner == usual.len()).then(|| it.period / u64::from(it.count.max(1))));
            sites.number((it.user_stack.0, it.kernel_stack.0, manner))
        }));
        let mut sorted = sites.items.clone();
        sorted.sort_unstable();
        let ranks =
            Vec::from_iter(sites.items.iter().map(|site| sorted.partition_point(|it| it < site)));
        let period = |(it, &site): (&Sample, &usize)| {
            it.period.wrapping_sub(usual[sites.items[site].2].wrapping_mul(it.count.into())) as i64
        };
        let manner = |((bare, payload), &period): ((Sample, &[u8]), &u64)| {
            (Sample { period, ..bare }, payload.into())
        };
        Self {
            site_manners: sorted.iter().map(|site| site.2).collect(),
            user_stacks: steps(sorted.iter().map(|site| site.0.into())),
            kernel_stacks: sorted.iter().map(|site| site.1).collect(),
            sites: steps(numbers.iter().map(|&site| ranks[site] as u64)),
            times: steps(samples.iter().map(|it| it.offset_ns)),
            counts: samples.iter().map(|it| it.count).collect(),
            periods: samples.iter().zip(&numbers).map(period).collect(),
            manners: manners.items.into_iter().zip(&usual).map(manner).collect(),
        }
    }

    pub fn into_samples(self, payloads: &mut Vec<u8>) -> Vec<Sample> {
        let manners = Vec::from_iter(self.manners.into_iter().map(|(manner, payload)| {
            let payload_start = payloads.len();
            payloads.extend(payload);
            Sample { payload_start, ..manner }
        }));
        let stacks = sums(self.user_stacks).zip(self.kernel_stacks);
        let sites =
            Vec::from_iter(stacks.zip(self.site_manners).map(|((user, kernel), manner)| Sample {
                user_stack: StackId(user as u32),
                kernel_stack: StackId(kernel),
                ..manners[manner]
            }));
        let mut samples = Vec::with_capacity(self.counts.len());
        let rows =
            sums(self.sites).zip(sums(self.times)).zip(self.counts.into_iter().zip(self.periods));
        samples.extend(rows.map(|((site, offset_ns), (count, more))| {
            let site = sites[site as usize];
            Sample {
                offset_ns,
                count,
                period: site.period.wrapping_mul(count.into()).wrapping_add_signed(more),
                ..site
            }
        }));
        samples
    }
}

/// Declares the small parts of a profile that a page has. They are packed as they are.
macro_rules! plain {
    ($($(#[$attribute:meta])? $field:ident: $type:ty,)*) => {
        #[derive(Default, Serialize, Deserialize)]
        struct Plain {
            $($(#[$attribute])? $field: $type,)*
            /// Its threads of the job, and its stretch.
            excerpt: Option<(Vec<bool>, Option<Stretch>)>,
        }

        impl Plain {
            fn swap(&mut self, profile: &mut Profile) {
                $(std::mem::swap(&mut self.$field, &mut profile.$field);)*
                let own = self.excerpt.take().map(|(threads_of_job, stretch)| Excerpt { totals: Vec::new(), threads_of_job, stretch });
                self.excerpt = std::mem::replace(&mut profile.excerpt, own).map(|it| (it.threads_of_job, it.stretch));
            }
        }
    };
}

plain! {
    #[serde(with = "stackwire_profile::recording::metadata_as_stored")]
    metadata: Metadata,
    duration_ns: u64,
    slices: Slices,
    tracks: Vec<Track>,
    instants: Vec<Instant>,
    allocations: Vec<Allocation>,
    inherited_allocations: Vec<Allocation>,
    heap_processes: Vec<Process>,
    gaps: Gaps,
    threads: Vec<Thread>,
    process_names: BTreeSet<(u32, String)>,
    calls: Calls,
    job: Job,
}

#[derive(Serialize, Deserialize)]
pub struct Tables {
    plain: Plain,
    stacks: Stacks,
    span_starts: Vec<i64>,
    span_lengths: Vec<u64>,
    span_marks: Vec<(u32, u32, SpanEnd)>,
    /// How many of its name were left out before each.
    span_skips: Vec<u32>,
    /// For each track: both times of each point, the values, and the weights.
    points: Vec<(Vec<i64>, Vec<f64>, Vec<f64>)>,
}

impl Tables {
    pub fn take(profile: &mut Profile, span_numbers: &[u32]) -> Self {
        let (spans, mut last) =
            (take(&mut profile.slices.spans), vec![0; profile.slices.names.len()]);
        let skips = spans.iter().zip(span_numbers).map(|(span, &number)| {
            number - std::mem::replace(&mut last[span.name as usize], number) - 1
        });
        let points = profile.tracks.iter_mut().map(|track| {
            let points = take(&mut track.points);
            let (values, weights) = points.iter().map(|it| (it.value, it.weight)).unzip();
            (steps(points.iter().flat_map(|it| [it.from_ns, it.offset_ns])), values, weights)
        });
        let (points, mut plain) = (points.collect(), Plain::default());
        plain.swap(profile);
        Self {
            plain,
            points,
            stacks: Stacks::new(&profile.stacks),
            span_starts: steps(spans.iter().map(|it| it.from_ns)),
            span_lengths: spans.iter().map(Span::length).collect(),
            span_marks: spans.iter().map(|it| (it.name, it.thread, it.ending)).collect(),
            span_skips: skips.collect(),
        }
    }

    /// Returns the numbers of the spans.
    pub fn put_back(mut self, profile: &mut Profile) -> Vec<u32> {
        self.plain.swap(profile);
        profile.stacks = self.stacks.into_stacks();
        for (track, (times, values, weights)) in profile.tracks.iter_mut().zip(self.points) {
            let times = Vec::from_iter(sums(times));
            let points = times.chunks(2).zip(values).zip(weights);
            track.points = points
                .map(|((time, value), weight)| Point {
                    from_ns: time[0],
                    offset_ns: time[1],
                    value,
                    weight,
                })
                .collect();
        }
        let spans = sums(self.span_starts).zip(self.span_lengths).zip(self.span_marks);
        profile.slices.spans =
            Vec::from_iter(spans.map(|((from_ns, length), (name, thread, ending))| Span {
                from_ns,
                to_ns: from_ns + length,
                of: Marked { name, thread, ending },
            }));
        let mut last = vec![0; profile.slices.names.len()];
        Vec::from_iter(profile.slices.spans.iter().zip(self.span_skips).map(|(span, skipped)| {
            last[span.name as usize] += skipped + 1;
            last[span.name as usize]
        }))
    }
}

#[derive(Serialize, Deserialize)]
struct Stacks {
    modules: Vec<Module>,
    /// Each location's module, whether it is a return address, how it was found, and its number of symbols.
    locations: Vec<(ModuleId, bool, Via, usize)>,
    addresses: Vec<i64>,
    /// The names of functions and files, which the next two columns number.
    names: Vec<Option<String>>,
    functions: Vec<usize>,
    files: Vec<usize>,
    lines: Vec<Option<u32>>,
    /// How far back each stack's caller lies.
    callers: Vec<u32>,
    leaves: Vec<u32>,
}

impl Stacks {
    fn new(stacks: &stackwire_profile::Stacks) -> Self {
        let (locations, mut names) = (stacks.locations(), Numbering::default());
        let symbols =
            Vec::from_iter((0..locations.len() as u32).map(|id| stacks.symbols(LocationId(id))));
        let all = || symbols.iter().copied().flatten();
        Self {
            modules: stacks.modules().into(),
            locations: locations
                .iter()
                .zip(&symbols)
                .map(|(it, own)| (it.module, it.is_return_address, it.via, own.len()))
                .collect(),
            addresses: steps(locations.iter().map(|it| it.address)),
            functions: all().map(|it| names.number(&it.function)).collect(),
            files: all().map(|it| names.number(&it.file)).collect(),
            names: names.items.into_iter().cloned().collect(),
            lines: all().map(|it| it.line).collect(),
            callers: stacks.nodes().iter().zip(0..).map(|(node, last)| last - node.0.0).collect(),
            leaves: stacks.nodes().iter().map(|node| node.1.0).collect(),
        }
    }

    fn into_stacks(self) -> stackwire_profile::Stacks {
        let mut stacks = stackwire_profile::Stacks::default();
        self.modules.into_iter().for_each(|module| _ = stacks.add_module(module));
        let mut symbols = self.functions.into_iter().zip(self.files).zip(self.lines).map(
            |((function, file), line)| Symbol {
                function: self.names[function].clone(),
                file: self.names[file].clone(),
                line,
            },
        );
        for ((module, is_return_address, via, own), address) in
            self.locations.into_iter().zip(sums(self.addresses))
        {
            let id = stacks.add_location(Location { module, address, is_return_address, via });
            stacks.set_symbols(id, symbols.by_ref().take(own).collect());
        }
        for ((back, leaf), last) in self.callers.into_iter().zip(self.leaves).zip(0..) {
            stacks.push(StackId(last - back), LocationId(leaf));
        }
        stacks
    }
}
