//! Consoles as they are found, with something other than a shell on them.

use super::*;

const U_BOOT: &str = "/usr/lib/u-boot/qemu_arm/u-boot.bin";

#[test]
#[ignore = "soak: it takes long"]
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
#[ignore = "soak: it takes long"]
fn a_console_that_ctrl_s_has_stopped_is_resumed_although_its_kernel_talks() {
    let bench = Bench::fast();
    let _chatter = bench.board.change(Relay::CHATTER, "kill $(cat /tmp/chatter)");
    bench.relay.type_line("\x13");
    Host::new().run(&["stat", &bench.target, "--", "echo", "ran"]).success().prints("ran\n");
    bench.assert_console_is_as_before();
}

#[test]
#[ignore = "soak: a busy host can fail it"]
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

#[test]
fn a_board_that_reboots_mid_run_keeps_its_samples_and_its_boot_loader_is_left_alone() {
    let board = private_guest(Spec::zynq());
    Host::on(&board).run(&["stat", "root@board", "--", "true"]).success();
    let relay = Relay::start(&board.console_socket(), Cable::default()).unwrap();
    let host = Host::new();
    let mut recording =
        host.spawn(&["record", &relay.target(), "--", "sh", "-c", "while :; do :; done"]);
    recording.wait_for("Ctrl-C ends it");
    eventually("samples arrive", || host.info().samples > 0);
    // QEMU ends with its guest, and so does this connection.
    let _ = board.sh("reboot -f");
    recording.wait_for("Restarting system");
    relay.take_typed();
    relay.interject("\r\nU-Boot 2014.01\r\nHit any key to stop autoboot:  3 ");
    recording.wait().exits(1).says("the board rebooted").says("keeps what came before");
    assert_eq!(relay.take_typed(), b"");
    assert!(host.info().samples > 0 && !host.info().finished);
}
