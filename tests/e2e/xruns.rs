//! `--trigger-xrun`, with Debian's programs on ALSA's dummy card.

use crate::harness::*;

const BUFFER: &str = "-D hw:0 -t raw -f dat --period-size 480 --buffer-size 1440";
const JACKD: &str = "jackd -v -R -P 50 -d alsa -d hw:0 -p 512 -n 3";
const STALLS: usize = 5;

fn with_card(spec: Spec) -> Lease {
    let board = private_guest(spec.clone().icount());
    sound::add_card(&board, &spec.kernel).unwrap();
    board
}

fn add_programs(board: &Lease) {
    let libraries = "asound jack jackserver db-5.3 opus samplerate dbus-1 systemd expat stdc++ cap \
                     gcrypt gpg-error lzma zstd lz4";
    let libraries =
        libraries.split(' ').map(|name| format!("usr/lib/*/lib{name}.so* lib/*/lib{name}.so*"));
    let libraries = format!("$(ls -d {} 2>/dev/null)", Vec::from_iter(libraries).join(" "));
    let files =
        ["usr/bin/aplay usr/bin/arecord usr/bin/jackd usr/lib/*/jack usr/share/alsa", &libraries];
    board.add_packages(&["alsa-utils", "jackd2"], &files).unwrap();
}

/// Runs `program` while it is stalled, and holds the xruns to the lines that it prints with `word`.
fn assert_counted(board: &Lease, program: &str, word: &str, stalls: usize) {
    let (staller, host) = (board.install(&Workload::new("underrun.c")), Host::on(board));
    let script = format!(
        "{program} >/tmp/said 2>&1 & sleep 2; {staller} {stalls}; kill $! && {{ wait; true; }}"
    );
    let flags = ["record", "root@board", "--trigger-xrun", "--keep", "300ms", "--", "sh", "-c"];
    let outcome = host.run(&[&flags[..], &[&script]].concat());
    let said = board.run("cat /tmp/said");
    assert!(outcome.code == Some(0), "{outcome}\n{said}");
    let own = said.matches(word).count();
    if stalls == 0 {
        outcome.says("no trigger fired");
        assert_eq!(own, 0, "{said}");
        return eprintln!("{program}: none");
    }
    let xruns = xruns_after_stalls(&host);
    eprintln!("{program}: {own} of its own, {xruns:#?}");
    assert_eq!((xruns.len(), own), (stalls, stalls), "{said}");
    outcome.says(&xruns[0]);
}

fn assert_counted_as_programs_do(board: &Lease) {
    add_programs(board);
    let _busy = board.kept_busy();
    let stub = board.install(&Workload::new("no_semaphores.c").flags("-shared -fPIC"));
    let jackd = format!("LD_PRELOAD={stub} JACK_NO_AUDIO_RESERVATION=1 {JACKD}");
    let programs = [
        (format!("aplay {BUFFER} /dev/zero"), "underrun!!!"),
        (format!("aplay --mmap {BUFFER} /dev/zero"), "underrun!!!"),
        (format!("arecord {BUFFER} /dev/null"), "overrun!!!"),
        (jackd, "xrun of at least"),
    ];
    for (program, word) in &programs {
        for stalls in [STALLS, 0] {
            assert_counted(board, program, word, stalls);
        }
    }
}

#[test]
#[ignore = "soak: it builds ALSA, and fetches Debian's programs"]
fn xruns_are_counted_as_aplay_and_jackd_count_them() {
    assert_counted_as_programs_do(&with_card(Spec::a15()));
}

#[test]
#[ignore = "soak: it builds ALSA, and fetches Debian's programs"]
fn xruns_are_counted_on_the_unpatched_kernel() {
    assert_counted_as_programs_do(&with_card(Spec::no_macro()));
}

#[test]
#[ignore = "soak: it fetches Debian's kernel modules"]
fn underruns_of_32_bit_and_64_bit_programs_are_counted_on_a_64_bit_kernel() {
    let board = with_card(Spec::aarch64());
    let _busy = board.kept_busy();
    let host = Host::on(&board);
    for arch in [Arch::Arm, Arch::Aarch64] {
        let built = Workload::new("underrun.c").flags("-static").build(arch).unwrap();
        let program = board.push(&built).unwrap();
        let line = format!("record root@board --trigger-xrun --keep 300ms -- {program} 3 play");
        host.typed(&line).success().prints("3 underruns");
        assert_eq!(xruns_after_stalls(&host).len(), 3);
    }
}

#[test]
#[ignore = "soak: it builds ALSA, and fetches Debian's programs"]
fn a_detached_capture_counts_the_xruns_of_a_program_that_was_playing_already() {
    let board = with_card(Spec::a15());
    add_programs(&board);
    let _busy = board.kept_busy();
    let (staller, host) = (board.install(&Workload::new("underrun.c")), Host::on(&board));
    board.run(&format!("aplay --mmap {BUFFER} /dev/zero >/tmp/said 2>&1 & sleep 1"));
    host.typed("record root@board --detach --trigger-xrun --keep 300ms -p aplay").success();
    board.run(&format!("{staller} {STALLS}"));
    host.typed("collect root@board").success();
    let own = board.run("cat /tmp/said").matches("underrun!!!").count();
    assert_eq!((xruns_after_stalls(&host).len(), own), (STALLS, STALLS));
}

#[test]
#[ignore = "soak: it is a rare refusal"]
fn a_kernel_without_alsa_is_refused() {
    let board = guest(Spec::a15().icount());
    Host::on(&board).typed("record root@board --trigger-xrun -- true").exits(1).says("has no ALSA");
}
