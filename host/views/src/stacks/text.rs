//! `stacks` for people: deadlocks first, and then each process with its like threads together.

use std::collections::BTreeSet;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use stackwire_profile::Sample;
use stackwire_profile::recording::inspection::{Process, StackUse, Thread, Wait, WaitKind};
use stackwire_profile::text::printable;
use stackwire_profile::units::{counted, size};

use super::Report;
use crate::query::frames::function_name;
use crate::query::names::shorten;
use crate::query::own_code::own_frames;
use crate::style::{Style, fitted};
use crate::text::backtrace;

const KERNEL_FRAMES: usize = 6;
const NAMED_PEERS: usize = 2;

pub fn write_text(out: &mut impl Write, report: &Report, style: Style) -> io::Result<()> {
    let mut blocks =
        Vec::from_iter(report.deadlocks.iter().map(|cycle| report.deadlock(cycle, style)));
    for process in report.processes().filter(|process| process.is_readable) {
        blocks.extend(report.orphans(process, style));
        blocks.extend(report.doubt(process, style));
        let tracer = process
            .tracer
            .as_ref()
            .map(|(pid, name)| format!(", traced by {} ({pid})", printable(name)));
        let threads = counted(process.threads.len() as u64, "thread");
        let title = format!(
            "{} (pid {}): {threads}{}",
            printable(&process.comm),
            process.pid,
            tracer.unwrap_or_default()
        );
        blocks.push(vec![style.paint("1;4", title)]);
        blocks
            .extend(report.groups(process).iter().map(|group| report.group(process, group, style)));
    }
    let hidden = report.processes().filter(|process| !process.is_readable).count() as u64;
    if hidden > 0 {
        blocks.push(vec![format!(
            "This user may not read {hidden} of the processes. Add --sudo to see them too."
        )]);
    }
    writeln!(out, "{}", Vec::from_iter(blocks.iter().map(|block| block.join("\n"))).join("\n\n"))
}

fn name(thread: &Thread) -> String {
    format!("{} ({})", printable(&thread.comm), thread.tid)
}

impl Report<'_> {
    /// Its threads as a finding names them, a sentence on each, and the first one's sample.
    pub fn deadlock_in_short(&self, cycle: &[u32]) -> (Vec<String>, Vec<String>, Option<&Sample>) {
        let threads = || cycle.iter().filter_map(|&tid| self.find(tid));
        let sentences = threads().map(|(process, thread)| {
            let lines = self.in_short(process, thread, Style::default());
            Vec::from_iter(lines.iter().map(|line| line.trim())).join(", ")
        });
        let names = threads().map(|(_, it)| format!("`{}` ({})", it.comm, it.tid));
        (
            names.collect(),
            sentences.collect(),
            cycle.iter().find_map(|tid| self.samples.get(tid).copied()),
        )
    }

    fn deadlock(&self, cycle: &[u32], style: Style) -> Vec<String> {
        let threads = Vec::from_iter(cycle.iter().filter_map(|&tid| self.find(tid)));
        let mut lines = vec![
            style.paint("1;31", format!("Deadlock of {}", counted(cycle.len() as u64, "thread"))),
        ];
        lines.extend(
            threads.iter().flat_map(|&(process, thread)| self.in_short(process, thread, style)),
        );
        if threads.iter().any(|(_, it)| {
            it.wait.as_ref().is_some_and(|it| {
                it.kind.is_lock() && it.address.is_some() && it.owner_tid.is_none()
            })
        }) {
            lines.push("  The library does not record who holds them, but no other thread is left to release them.".into());
        }
        lines
    }

    fn orphans(&self, process: &Process, style: Style) -> Option<Vec<String>> {
        let is_orphan = |it: &&Thread| it.wait.as_ref().is_some_and(|it| it.lost_owner.is_some());
        let title = style.paint(
            "1;31",
            "A mutex was left locked by a thread that has exited, or that a fork left behind",
        );
        self.listed(title, process, process.threads.iter().filter(is_orphan), style)
    }

    /// Waits without a known owner that could close a cycle, while some other thread could still end them.
    fn doubt(&self, process: &Process, style: Style) -> Option<Vec<String>> {
        let is_told =
            |thread: &Thread| self.deadlocks.iter().any(|cycle| cycle.contains(&thread.tid));
        let waits = process.threads.iter().filter(|it| !is_told(it));
        let waits = Vec::from_iter(
            waits.filter_map(|it| Some((it, it.wait.as_ref().filter(|it| it.is_endless)?))),
        );
        let locks = || waits.iter().filter(|it| it.1.kind.is_lock());
        let ownerless = BTreeSet::from_iter(
            locks().filter(|it| it.1.owner_tid.is_none()).map(|it| it.1.address),
        );
        let owners = BTreeSet::from_iter(locks().filter_map(|it| it.1.owner_tid));
        let doubtful = waits.iter().filter(|(thread, wait)| {
            let may_be_lock = wait.kind.is_lock() || wait.kind == WaitKind::Futex;
            let is_one_of_several = wait.kind.is_lock() && ownerless.len() > 1;
            may_be_lock
                && wait.owner_tid.is_none()
                && (is_one_of_several || owners.contains(&thread.tid))
        });
        let doubtful = BTreeSet::from_iter(doubtful.map(|it| it.0.tid));
        let is_part = |it: &&(&Thread, &Wait)| {
            doubtful.contains(&it.0.tid)
                || it
                    .1
                    .owner_tid
                    .is_some_and(|owner| it.1.kind.is_lock() && doubtful.contains(&owner))
        };
        let title = style.bold(
            "This may be a deadlock, if it stays. Not all of these locks record their holders.",
        );
        self.listed(title, process, waits.iter().filter(is_part).map(|it| it.0), style)
    }

    fn listed<'t>(
        &self,
        title: String,
        process: &Process,
        threads: impl Iterator<Item = &'t Thread>,
        style: Style,
    ) -> Option<Vec<String>> {
        let lines =
            Vec::from_iter(threads.flat_map(|thread| self.in_short(process, thread, style)));
        (!lines.is_empty()).then(|| [title].into_iter().chain(lines).collect())
    }

    /// What it waits for, and on which of the user's lines.
    fn in_short(&self, process: &Process, thread: &Thread, style: Style) -> Vec<String> {
        let stack = self.samples.get(&thread.tid).map(|it| it.user_stack).unwrap_or_default();
        let frames = Vec::from_iter(self.profile.stacks.frames(stack));
        let links = own_frames(&frames).into_iter().take(3).map(|index| {
            let place =
                backtrace::place(&frames[index]).map(|it| format!(" ({it})")).unwrap_or_default();
            shorten(&function_name(&frames[index]), style.room(60)) + &place
        });
        let place = Some(Vec::from_iter(links).join(" ← ")).filter(|it| !it.is_empty());
        let what = format!("  {} {}", name(thread), self.activity(process, thread));
        [what].into_iter().chain(place.map(|place| format!("      in {place}"))).collect()
    }

    /// Those that run come first, then those that wait for a lock, and the largest groups last.
    fn groups<'p>(&self, process: &'p Process) -> Vec<Vec<&'p Thread>> {
        let mut groups = FxHashMap::<_, Vec<_>>::default();
        for thread in &process.threads {
            let stack = self.samples.get(&thread.tid).map(|it| (it.user_stack, it.end));
            // Each waiter on a condition may have a word of its own.
            let wait = thread.wait.as_ref().map(|it| {
                (it.kind, &it.name, it.owner_tid, it.address.filter(|_| it.kind.is_lock()))
            });
            groups.entry((stack, thread.state, self.spins(thread), wait)).or_default().push(thread);
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|group| {
            let is_for_lock = group[0].wait.as_ref().is_some_and(|wait| wait.kind.is_lock());
            (group[0].state != 'R', !is_for_lock, group.len(), group[0].tid)
        });
        groups
    }

    fn group(&self, process: &Process, group: &[&Thread], style: Style) -> Vec<String> {
        let (first, names) = (group[0], Vec::from_iter(group.iter().map(|it| name(it))).join(", "));
        let mut lines = match group.len() as u64 {
            1 => vec![format!("{} {}", style.bold(names), self.activity(process, first))],
            many => vec![
                format!(
                    "{} {}",
                    style.bold(format!("Each of {}", counted(many, "thread"))),
                    self.activity(process, first)
                ),
                format!("  {}", fitted(&names, style.room(2))),
            ],
        };
        match self.samples.get(&first.tid).filter(|sample| sample.end.has_user_stack()) {
            Some(sample) => lines.extend(backtrace::lines(self.profile, sample, None, style)),
            None if first.state == 'R' => lines.push(
                "  It has no stack here: it got no CPU, or could not be sampled safely.".into(),
            ),
            None if first.state != 'Z' => lines.push("  Its stack could not be read.".into()),
            None => {}
        }
        let kernel = Vec::from_iter(first.kernel_stack.iter().take(KERNEL_FRAMES).map(|it| &**it))
            .join(" ← ");
        lines.extend(
            (!kernel.is_empty())
                .then(|| style.dim(format!("  kernel: {}", fitted(&kernel, style.room(10))))),
        );
        let deepest = group
            .iter()
            .filter_map(|thread| thread.stack_use)
            .max_by_key(|it| it.most.unwrap_or(it.now));
        lines.extend(deepest.map(|it| style.dim(stack_use(it, group.len() > 1))));
        lines
    }

    fn activity(&self, process: &Process, thread: &Thread) -> String {
        match (&thread.wait, thread.state) {
            (Some(wait), 'D') => format!("{}, and cannot be interrupted", self.wait(process, wait)),
            (Some(wait), _) => self.wait(process, wait),
            _ if self.spins(thread) => "spins: it runs, and did not once wait".into(),
            (_, 'R') => "runs".into(),
            (_, 't') => "is stopped by its debugger".into(),
            _ => format!("is {}", super::state(thread)).replace("is exited", "has exited"),
        }
    }

    fn wait(&self, process: &Process, wait: &Wait) -> String {
        let owner = wait
            .owner_tid
            .map(|tid| self.find(tid).map_or(format!("thread {tid}"), |(_, it)| name(it)));
        let peers =
            wait.peers.iter().filter(|&&pid| pid != process.pid || wait.address.is_none()).map(
                |&pid| {
                    let known = self.inspection.processes.iter().find(|it| it.pid == pid);
                    known.map_or(format!("process {pid}"), |it| {
                        format!("{} (pid {pid})", printable(&it.comm))
                    })
                },
            );
        let mut peers = Vec::from_iter(peers);
        if peers.len() > NAMED_PEERS + 1 {
            let others = peers.split_off(NAMED_PEERS).len();
            peers.push(format!("one of {others} others"));
        }
        let lost = wait.lost_owner.map(|tid| format!("thread {tid}, which is gone"));
        let who = owner.or(lost).or(Some(peers.join(" or ")).filter(|it| !it.is_empty()));
        let object = |noun: &str| match (&wait.name, wait.address) {
            (Some(name), _) => format!("the {noun} {}", printable(name)),
            (None, Some(address)) => format!("the {noun} at {address:#x}"),
            (None, None) => format!("a {noun}"),
        };
        let with =
            |joint: &str| who.as_ref().map(|who| format!(", {joint} {who}")).unwrap_or_default();
        let named = |before: &str| {
            wait.name
                .as_ref()
                .map(|name| format!("{before}{}", printable(name)))
                .unwrap_or_default()
        };
        let what = match wait.kind {
            WaitKind::Mutex => object("mutex") + &with("held by"),
            WaitKind::Rwlock => object("rwlock") + &with("held by"),
            WaitKind::Condition => object("condition variable"),
            WaitKind::Semaphore => object("semaphore"),
            WaitKind::Futex => object("futex"),
            WaitKind::Thread => format!("{} to end", who.as_deref().unwrap_or("a thread")),
            WaitKind::Child => {
                format!("a child{}", who.as_ref().map(|who| format!(", {who}")).unwrap_or_default())
            }
            WaitKind::FileLock => format!("a file lock{}{}", named(" on "), with("held by")),
            WaitKind::Pipe => format!("a pipe{}", with("whose other end is in")),
            WaitKind::Socket => object("socket") + &with("whose other end is in"),
            WaitKind::Device => object("device"),
            WaitKind::File => object("file"),
            WaitKind::Poll => format!("any of its descriptors{}", named(": ")),
            WaitKind::Signal => "a signal".into(),
            WaitKind::Sleep => return "sleeps".into(),
            WaitKind::Fault => {
                return "waits in the kernel, outside any system call, as for a page".into();
            }
            WaitKind::Call => return format!("waits in a system call{}", named(", ")),
        };
        format!("waits for {what}")
    }
}

fn stack_use(StackUse { now, most, size: whole }: StackUse, is_of_several: bool) -> String {
    let most =
        most.map_or("its most is not known".into(), |most| format!("{} at most", size(most)));
    let whole = whole.map_or("with no limit".into(), |whole| format!("of {}", size(whole)));
    format!(
        "  {}: {} now, {most}, {whole}",
        if is_of_several { "deepest stack" } else { "stack" },
        size(now)
    )
}
