//! Captures that nobody watches: across restarts, a power cut, a failing store, and from boot.

mod room;

use std::collections::BTreeSet;

use crate::harness::*;

fn console(board: &Guest) -> Relay {
    Relay::start(&board.console_socket(), Cable { baud: 921_600, ..Cable::default() }).unwrap()
}

#[test]
fn a_service_is_followed_through_restarts_after_the_console_is_unplugged() {
    let board = guest(Spec::a15().icount());
    let host = Host::on(&board);
    let daq = board.install(&Workload::new("periodic.c").named("daq"));
    // This puts the agent there, which over a console has tests of its own.
    host.typed("collect root@board --list").success().prints("no detached capture");
    let relay = console(&board);
    let detach = format!("record {}@921600 --detach --sched -p daq --follow", relay.target());
    Host::new().typed(&detach).success().says("stackwire collect");
    assert_eq!(relay.run("echo free").unwrap().trim(), "free");
    drop(relay);
    host.typed("record root@board -a --detach").exits(1).says("is running").says("--discard");
    assert_eq!(board.run("stat -c %a /tmp/stackwire-spool-0").trim(), "700");
    board.run(&format!("{daq} calm 500; {daq} calm 500; {daq} stall 500; {daq} calm 500; sleep 2.5; echo new >{daq}"));
    host.typed("collect root@board --keep-running -o early.rec").success();
    host.typed("collect root@board").success();
    let mut samples = host.script();
    samples
        .retain(|sample| sample.comm.as_deref() == Some("audio") && !sample.functions().is_empty());
    assert_eq!(BTreeSet::from_iter(samples.iter().map(|sample| sample.pid)).len(), 4);
    assert!(
        samples.iter().all(Sample::is_complete)
            && host.info().finished
            && host.info_of("early.rec").samples > 0
    );
    host.typed("sched").success().prints("look_up").prints("save_table");
    assert_eq!(board.run("ls /tmp | grep spool; ps -o comm | grep stackwire; true"), "");
    host.typed("collect root@board").exits(1).says("no detached capture");
}

#[test]
fn a_command_detached_under_sudo_is_not_taken_for_an_abandoned_one() {
    let board = guest(Spec::a15().icount());
    let host = Host::on(&board);
    host.typed("record trusted@board --sudo --detach -- sleep 9999").success();
    host.typed("collect trusted@board --sudo --list").success().prints("is running");
    host.typed("collect trusted@board --sudo").success();
}

#[test]
#[ignore = "soak: it takes long"]
fn a_full_spool_thins_with_whole_stacks_and_a_dropped_link_is_resumed() {
    let board = guest(Spec::a15().icount());
    let (host, job) = (
        Host::on(&board),
        "for i in 1 2 3 4; do sqlite3 :memory: '.read /w/load.sql' >/dev/null; done; echo last",
    );
    host.run(&[
        "record",
        "root@board",
        "--detach",
        "--max-size",
        "1M",
        "-F",
        "9973",
        "--",
        "sh",
        "-c",
        job,
    ])
    .success();
    let largest = board.run("until [ -e /tmp/stackwire-spool-0/end ]; do du -sk /tmp/stackwire-spool-0; sleep 0.2; done | sort -n | tail -n 1");
    assert!(
        largest.split_whitespace().next().unwrap().parse::<u32>().unwrap() <= 1024,
        "{largest}"
    );
    let relay = console(&board);
    let dropped = host.spawn(&["collect", &format!("{}@921600", relay.target())]);
    eventually("a part has come", || relay.bytes_to_host() > 100_000);
    dropped.press_ctrl_c();
    dropped.wait();
    assert!(host.path("stackwire.rec.partial").is_dir());
    host.typed("collect root@board").success().says("it has thinned").prints("last");
    let info = host.info();
    assert!(info.lost == 0 && info.samples > 1000 && info.whole_stacks() > 0.99, "{info:?}");
    let weight = figure(&host.json(&["report", "--json"])["events"][0]["weight"]);
    assert_near(weight / 1e9, info.duration_s, 0.15);
    assert!(!host.path("stackwire.rec.partial").exists());
    drop(relay);
}

#[test]
#[ignore = "soak: it takes long"]
fn a_store_survives_a_power_cut_and_one_that_vanishes_does_no_harm() {
    const MOUNT: &str = "mkdir -p /card && mount -t ext2 /dev/vda /card";
    let disk = Disk::empty().unwrap();
    let board = private_guest(disk.guest());
    let (host, script) = (Host::on(&board), "while :; do lua5.4 /w/load.lua; done >/dev/null");
    let detach = |host: &Host| {
        host.run(&[
            "record",
            "root@board",
            "--detach",
            "--store",
            "/card",
            "--",
            "sh",
            "-c",
            script,
        ])
    };
    board.run(&format!("{MOUNT} -o ro"));
    detach(&host).exits(1).says("Read-only file system");
    board.run("mount -o remount,rw /card");
    detach(&host).success();
    let lasted = board
        .run("a=$(cut -d. -f1 /proc/uptime); sleep 13; echo $(($(cut -d. -f1 /proc/uptime) - a))");
    drop(board);
    let board = private_guest(disk.guest());
    let host = Host::on(&board);
    board.run(MOUNT);
    host.typed("collect root@board --store /card").success().says("cut off");
    let info = host.info();
    assert!(
        info.duration_s > lasted.trim().parse::<f64>().unwrap() - 10.0
            && info.whole_stacks() > 0.99,
        "{info:?}"
    );

    detach(&host).success();
    board.run("until [ -e /card/stackwire-spool/part-0 ]; do sleep 1; done; until umount /card; do :; done; sleep 7; pidof lua5.4 || pidof sh");
    board.run(MOUNT);
    host.typed("collect root@board").success().says("the store could not be written");
    assert!(host.info().samples > 0 && host.info().lost_by["spool"] > 0);
}

/// `files` prints what must not change.
fn other_ways_of_starting_are_refused_or_undone(board: &Lease, files: &str) {
    let (host, files) = (Host::on(board), format!("{files}; cat /etc/init.d/rcS; true"));
    let with_rcs = |text: &str| {
        format!("mv /etc/inittab /etc/aside; mkdir /etc/init.d; printf '{text}' >/etc/init.d/rcS")
    };
    let without_rcs = "mv /etc/aside /etc/inittab; rm -r /etc/init.d";
    for (change, undo, refusal) in [
        ("touch /sbin/procd", "rm /sbin/procd", Some("procd")),
        (
            "echo '::sysinit:/etc/init.d/rcS S boot' >>/etc/inittab",
            "sed -i '$d' /etc/inittab",
            Some("procd"),
        ),
        ("ln -sf /etc/rc /sbin/init", "ln -sf /bin/busybox /sbin/init", Some("another program")),
        (&with_rcs("#!/usr/bin/lua\\nstart()\\n"), without_rcs, Some("not a shell script")),
        (&with_rcs("#! /bin/sh -e\\n/etc/rc\\n"), without_rcs, None),
    ] {
        let _changed = board.change(change, undo);
        let (before, armed) = (board.run(&files), host.typed("record root@board --next-boot"));
        if let Some(refusal) = refusal {
            armed.exits(1).says(refusal);
        } else {
            armed.success();
            assert!(board.run("sed -n 2p /etc/init.d/rcS").contains("stackwire-boot/start"));
            host.typed("collect root@board --discard").success();
        }
        assert_eq!(board.run(&files), before);
    }
}

#[test]
fn an_init_that_is_a_script_is_not_taken_for_the_busybox_that_runs_it() {
    let board = guest(Spec::a15().icount());
    let _inittab = board.change("echo ::sysinit:/etc/rc >/etc/inittab", "rm /etc/inittab");
    Host::on(&board).typed("record root@board --next-boot").exits(1).says("is none of systemd");
    assert_eq!(
        board.run("cat /etc/inittab; ls /etc | grep stackwire; true"),
        "::sysinit:/etc/rc\n"
    );
}

fn a_slow_script_is_found_at_the_next_boot(init: Init) {
    const FILES: &str =
        "find / -xdev | sort; cat /etc/inittab 2>/dev/null; grep -c stackwire /proc/mounts; true";
    let disk = Disk::with_root(init).unwrap();
    let board = private_guest(disk.guest());
    let (before, host) = (board.run(FILES), Host::on(&board));
    if init == Init::BusyBox {
        other_ways_of_starting_are_refused_or_undone(&board, FILES);
    }
    host.typed("record root@board --next-boot").success();
    host.typed("collect root@board --discard").success();
    assert_eq!(board.run(FILES), before);
    host.typed("record root@board --detach --next-boot")
        .success()
        .says("Wrote /etc/stackwire-boot/agent");
    host.typed("collect root@board --list").success().prints("armed");
    drop(board);
    let board = private_guest(disk.guest());
    let host = Host::on(&board);
    eventually("it has removed itself", || board.sh("[ ! -e /etc/stackwire-boot/start ]").is_ok());
    host.typed("collect root@board").success();
    let report = host.json(&["report", "--json"]);
    let script = item(&report["processes"], "comm", "slow-start");
    assert!(
        figure(&script["duration_ns"]) > 2e9
            && script["mostly"].as_str().unwrap().contains("sleep"),
        "{script}"
    );
    assert_eq!(script["roots"][0]["ending"], "sleep", "{script}");
    host.typed("report").success().prints("slow-start").prints(") slept in ");
    assert_eq!(board.run(FILES), before);
}

#[test]
fn the_next_boot_is_recorded_under_busybox() {
    a_slow_script_is_found_at_the_next_boot(Init::BusyBox);
}

#[test]
#[ignore = "soak: it fetches and boots two more systems"]
fn the_next_boot_is_recorded_under_systemd_and_sysv() {
    [Init::Systemd, Init::SysV].into_iter().for_each(a_slow_script_is_found_at_the_next_boot);
}
