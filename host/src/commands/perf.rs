//! What people type out of habit from perf, where it is more than another name for a flag.

use std::ffi::OsString;

/// perf's commands that have no namesake here, and what to use.
const ELSEWHERE: [(&str, &str); 10] = [
    (
        "probe",
        "`stackwire record TARGET --time-calls FUNCTION` times a function's calls. A probe that is in the\n\
         board's kprobe_events or uprobe_events is a tracepoint like any other: `stackwire record TARGET -a -e GROUP:NAME`.",
    ),
    (
        "lock",
        "`stackwire record TARGET --sched` and then `stackwire sched --locks` show who waited for a\n\
         lock, and who held it. Nothing sums the kernel's spinlocks.",
    ),
    (
        "kmem",
        "`stackwire record TARGET -a -e kmem:kmalloc` and then `stackwire report` show who allocates\n\
         in the kernel. Nothing sums the bytes or the fragmentation.",
    ),
    (
        "mem",
        "Nothing here samples the addresses of loads and stores. The nearest is\n\
         `stackwire record TARGET -e cache-misses`, and then `stackwire annotate FUNCTION --asm`.",
    ),
    (
        "archive",
        "None is needed: a recording holds its names and lines, so copy that one file.\n\
         Only `annotate --asm` needs the binaries too.",
    ),
    ("evlist", "`stackwire info` lists a recording's events."),
    ("sched record", "Use `stackwire record TARGET --sched`."),
    ("sched timehist", "`stackwire script -e sched_switch` lists every switch."),
    ("sched script", "Use `stackwire script`."),
    ("sched map", "`stackwire view` has a timeline of the threads."),
];

/// What to say to a command that only perf has.
pub fn redirection(words: &[OsString]) -> Option<String> {
    let is_typed = |command: &str| {
        let typed = words.iter().skip(1).map(|word| word.to_str()).chain([None]);
        let names_a_file =
            command.split(' ').nth(1).is_some_and(|it| std::path::Path::new(it).exists());
        command.split(' ').zip(typed).all(|(word, typed)| typed == Some(word)) && !names_a_file
    };
    let (command, advice) = ELSEWHERE.into_iter().find(|(command, _)| is_typed(command))?;
    Some(format!("`{command}` is perf's, and there is no such command here.\n{advice}"))
}

/// The same command line in our own spelling.
pub fn respelled(mut words: Vec<OsString>) -> Vec<OsString> {
    let is = |word: Option<&OsString>, text: &str| word.is_some_and(|word| word == text);
    if is(words.get(1), "sched")
        && is(words.get(2), "latency")
        && !std::path::Path::new("latency").exists()
    {
        words[2] = "--latency".into();
    }
    // perf's bare -n adds the counts of samples, which we always show.
    let is_number = |word: &OsString| word.to_str().is_some_and(|word| word.parse::<i64>().is_ok());
    let is_bare = |at: &usize| words[*at] == "-n" && !words.get(at + 1).is_some_and(is_number);
    if let Some(at) = (2..words.len()).find(is_bare).filter(|_| is(words.get(1), "report")) {
        words.remove(at);
    }
    words
}
