//! The flags that pick samples. Every reader shares them.

use std::ops::RangeInclusive;
use std::time::Duration;

use stackwire_profile::units;
use stackwire_views::query::filter::Filter;
use stackwire_views::query::moment::Moment;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// Only this event; * matches anything
    #[arg(short, long, value_name = "EVENT", value_delimiter = ',')]
    event: Vec<String>,
    /// Only this process, with all its threads
    #[arg(short, long, value_name = "PID|NAME", value_delimiter = ',')]
    pid: Vec<String>,
    /// Only this thread; * matches anything
    #[arg(short, long, visible_aliases = ["tid", "comm"], value_name = "TID|NAME")]
    thread: Vec<String>,
    /// Only these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "CPUS", value_delimiter = ',', value_parser = cpu_range)]
    cpu: Vec<RangeInclusive<u16>>,
    /// Only samples taken in these programs or libraries; * matches anything
    #[arg(long, visible_alias = "dsos", value_name = "MODULE", value_delimiter = ',')]
    module: Vec<String>,
    /// Start here: an offset (1.5s), Unix seconds, or a time as Wireshark or tcpdump prints it
    #[arg(long, value_name = "TIME")]
    from: Option<Moment>,
    /// Stop here
    #[arg(long, value_name = "TIME")]
    to: Option<Moment>,
    /// Both at once, as perf takes them; either can be left out
    #[arg(long, value_name = "FROM,TO", value_parser = time_range, conflicts_with_all = ["from", "to"])]
    time: Option<(Option<Moment>, Option<Moment>)>,
    /// Only what happened close to this time
    #[arg(long, value_name = "TIME", conflicts_with_all = ["from", "to", "time"])]
    at: Option<Moment>,
    /// How close to --at, on either side [default: 5ms]
    #[arg(long, value_name = "DURATION", requires = "at", value_parser = units::parse_duration)]
    within: Option<Duration>,
    /// Only what a thread did inside its spans of this name, or in one of them: frame#812
    #[arg(long, value_name = "SPAN")]
    during: Vec<String>,
    /// In a --heap recording: stop at the moment when the most was held
    #[arg(long, conflicts_with_all = ["to", "time", "at"])]
    peak: bool,
}

impl FilterArgs {
    pub fn filter(&self) -> Filter {
        let (from, to) = self.time.unwrap_or((self.from, self.to));
        Filter {
            event: self.event.clone(),
            pid: self.pid.clone(),
            thread: self.thread.clone(),
            cpu: self.cpu.clone(),
            module: self.module.clone(),
            from,
            to,
            at: self.at,
            within: self.within,
            during: self.during.clone(),
            peak: self.peak,
        }
    }
}

fn cpu_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected CPU numbers such as 0,2-3"),
    }
}

/// Wireshark's dates hold commas of their own, so each comma is tried as the divider.
fn time_range(text: &str) -> Result<(Option<Moment>, Option<Moment>), &'static str> {
    let end = |text: &str| match text.trim() {
        "" => Some(None),
        text => text.parse().ok().map(Some),
    };
    text.match_indices("..")
        .chain(text.match_indices(','))
        .find_map(|(at, divider)| Some((end(&text[..at])?, end(&text[at + divider.len()..])?)))
        .ok_or("expected FROM,TO such as 1.5,2 or 15:55:56.7,15:55:57; --at takes one time")
}

#[cfg(test)]
mod tests {
    use anyhow::Result;
    use clap::Parser;
    use stackwire_profile::Context;
    use stackwire_profile::examples::Builder;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        flags: FilterArgs,
    }

    /// The milliseconds at which the kept samples were taken.
    fn kept(flags: &[&str]) -> Result<Vec<u64>> {
        let mut builder = Builder::new();
        builder.add("main", 2).thread(100, 101, "audio").add("mix", 2);
        builder.event("net:net_dev_xmit").add("send", 1).add("timer_[k]", 1);
        builder.last().context = Some(Context::Softirq);
        let profile = builder.finish();
        let scope =
            Line::try_parse_from([&["x"], flags].concat())?.flags.filter().scope(&profile)?;
        let samples = profile.samples.iter().filter(|sample| scope.keeps(sample));
        Ok(samples.map(|sample| sample.offset_ns / 1_000_000).collect())
    }

    #[test]
    fn thread_filters_never_keep_the_interrupts_that_landed_on_it() {
        assert_eq!(kept(&["-t", "aud*"]).unwrap(), [2, 3, 4]);
        assert_eq!(kept(&["--tid", "101"]).unwrap(), [2, 3, 4]);
        assert_eq!(kept(&["-p", "app"]).unwrap(), [0, 1, 2, 3, 4]);
        assert_eq!(kept(&["-e", "net_dev_xmit"]).unwrap(), [4, 5]);
    }

    #[test]
    fn windows_take_offsets_and_wall_clock_times() {
        assert_eq!(kept(&["--from", "1ms", "--to", "0.003"]).unwrap(), [1, 2, 3]);
        assert_eq!(kept(&["--time", "4ms,"]).unwrap(), [4, 5]);
        assert_eq!(kept(&["--at", "1488124550.002", "--within", "1ms"]).unwrap(), [1, 2, 3]);
        let dates = "Feb 26, 2017 15:55:50.001 UTC,Feb 26, 2017 15:55:50.002 UTC";
        assert_eq!(kept(&["--time", dates]).unwrap(), [1, 2]);
    }

    #[test]
    fn filter_that_misses_says_what_the_recording_has() {
        let message = |flags| kept(flags).unwrap_err().to_string();
        assert!(message(&["-e", "cycles"]).ends_with("It has: cpu-clock, net:net_dev_xmit"));
        assert!(message(&["-t", "video"]).ends_with("app (100), audio (101)"));
        assert!(message(&["--at", "1600000000"]).contains("2017-02-26 15:55:50.000000 UTC"));
    }
}
