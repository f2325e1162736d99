//! Consoles as they are found, with something other than a shell on them.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use super::bad_input::{failure_on, fake_board};
use super::*;

const U_BOOT: &str = "/usr/lib/u-boot/qemu_arm/u-boot.bin";

#[test]
fn real_u_boot_does_not_repeat_its_last_command() {
    let host = Host::new();
    let mut qemu = host.program("qemu-system-arm");
    qemu.args(["-machine", "virt", "-display", "none", "-nic", "none", "-bios", U_BOOT]);
    qemu.args([
        "-chardev",
        "socket,id=c,path=console,server=on,logfile=log",
        "-serial",
        "chardev:c",
    ]);
    let _qemu = Background::start(qemu);
    let mut relay = None;
    eventually("QEMU listens", || {
        relay = Relay::start(&host.path("console"), Cable::default()).ok();
        relay.is_some()
    });
    let relay = relay.unwrap();
    let log = || String::from_utf8_lossy(&std::fs::read(host.path("log")).unwrap()).into_owned();
    eventually("U-Boot prompts", || {
        relay.type_line("");
        log().ends_with("=> ")
    });
    let runs = || log().matches("\nerased-flash").count();
    relay.type_line("echo erased-flash");
    relay.type_line("");
    eventually("Enter has repeated the command", || runs() == 2 && log().ends_with("=> "));

    failure_on(&relay.target()).says("a boot loader is waiting").says("| =>");
    assert_eq!(runs(), 2, "{}", log());
}

#[test]
fn a_vendors_boot_loader_gets_one_line_which_is_a_comment() {
    let relay = fake_board("\r\nSOCFPGA_CYCLONE5 # ");
    failure_on(&relay.target()).says("a boot loader is waiting").says("| SOCFPGA_CYCLONE5 #");
    let typed = relay.take_typed();
    let enters = typed.iter().filter(|&&key| key == b'\r').count();
    assert!(typed.ends_with(b"\x15#\r") && enters == 1, "{typed:?}");
}

#[test]
fn a_countdown_gets_no_key() {
    let relay = fake_board("\r\n=> ");
    let running = Host::new().spawn(&["list", &relay.target()]);
    eventually("it gives up", || {
        relay.interject("\x08\x08\x08 2 \r\nHit any key to stop autoboot:");
        running.output().contains("error")
    });
    running.wait().exits(1).says("still booting");
    assert_eq!(relay.take_typed(), b"");
}

#[test]
fn a_console_that_ctrl_s_has_stopped_is_resumed_although_its_kernel_talks() {
    let bench = Bench::fast();
    let _chatter = bench.board.change(Relay::CHATTER, "kill $(cat /tmp/chatter)");
    bench.relay.type_line("\x13");
    Host::new().run(&["stat", &bench.target, "--", "echo", "ran"]).success().prints("ran\n");
    bench.assert_console_is_as_before();
}

#[test]
fn a_login_in_french_is_answered() {
    let (near, mut far) = UnixStream::pair().unwrap();
    let login = std::thread::spawn(move || {
        let (mut lines, mut line, mut key) = (Vec::new(), String::new(), [0]);
        for prompt in ["\r\nMot de passe\u{a0}: ", "\r\ncarte connexion\u{a0}: "].repeat(2) {
            while far.read_exact(&mut key).is_ok() && key != *b"\r" {
                match key {
                    [0x15] => line.clear(),
                    [b' '..=b'~'] => line.push(key[0].into()),
                    _ => continue,
                }
                if prompt.contains("passe") && key != [0x15] {
                    far.write_all(&key).unwrap();
                }
            }
            lines.push(std::mem::take(&mut line));
            let _ = far.write_all(prompt.as_bytes());
        }
        (lines, far)
    });
    let relay = Relay::to(near, Cable::default()).unwrap();
    let host = Host::new().env("STACKWIRE_PASSWORD", "faux");
    host.run(&["list", &relay.target()]).exits(1).says("refused the login of root");
    assert_eq!(login.join().unwrap().0, ["#", "", "root", "faux"]);
}

#[test]
fn an_editor_a_pager_and_a_question_are_left_as_they_were() {
    let bench = Bench::fast();
    let (board, relay) = (&bench.board, &bench.relay);
    let is_running = |program: &str| {
        let all = board.run("ps -e -o comm,args");
        all.lines().any(|line| {
            line.starts_with(&format!("{program} ")) || line.contains(&format!(" {program} "))
        })
    };
    let start = |line, program| {
        relay.type_line(line);
        eventually("the program runs", || is_running(program));
    };
    let end = |keys, program| {
        relay.type_line(keys);
        eventually("the program has ended", || !is_running(program));
    };
    board.run("seq 100 >/tmp/text");
    start("less /tmp/text", "less");
    failure_on(&bench.target).says("a pager");
    end("q", "less");

    start("vi /tmp/text", "vi");
    failure_on(&bench.target).says("an editor or a pager");
    relay.type_line("inew");
    failure_on(&bench.target).says("an editor or a pager");
    // More at once would pass for an escape sequence.
    relay.type_line("\x1b");
    end(":wq", "vi");
    assert_eq!(board.run("cat /tmp/text"), board.run("echo new; seq 100"));

    start("sh -c 'read a; echo ${a:-default} >/tmp/text; read b'", "sh -c read");
    failure_on(&bench.target).says("shows no prompt");
    end("", "sh -c read");
    assert_eq!(board.run("cat /tmp/text; rm /tmp/text"), "#\n");

    bench.assert_console_is_as_before();
}
