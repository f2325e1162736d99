//! Ports and consoles that cannot work. Each gets its own error.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::harness::*;

/// A relay to a made-up board that echoes what is printable, and answers each Enter with `answer`.
/// With no answer, it is silent.
fn fake_board(answer: &'static str) -> Relay {
    let (near, mut far) = UnixStream::pair().unwrap();
    std::thread::spawn(move || {
        let mut byte = [0];
        while far.read_exact(&mut byte).is_ok() {
            let _ = match byte {
                [b'\r'] => far.write_all(answer.as_bytes()),
                [b' '..=b'~'] if !answer.is_empty() => far.write_all(&byte),
                _ => Ok(()),
            };
        }
    });
    Relay::to(near, Cable::default()).unwrap()
}

#[test]
fn a_port_that_is_missing_or_busy_or_no_port_is_named() {
    failure_on("serial:/dev/ttyNOSUCH0").says("there is no serial port /dev/ttyNOSUCH0");
    failure_on("serial:/dev/null").says("/dev/null is not a serial port");
    let relay = fake_board("\r\n# ");
    let other_program = serial2::SerialPort::open(relay.device(), serial2::KeepSettings).unwrap();
    let other_program = std::fs::File::from(std::os::fd::OwnedFd::from(other_program));
    other_program.lock().unwrap();
    failure_on(&relay.target()).says("is in use by another program");
    assert_eq!(relay.take_typed(), b"");
}

#[test]
fn closing_a_port_leaves_dtr_and_rts_up_even_if_it_was_busy() {
    for is_busy in [true, false] {
        let relay = fake_board("\r\n=> ");
        let stty = |setting| {
            Host::new().program("stty").arg("-F").arg(relay.device()).arg(setting).read().unwrap()
        };
        stty("hupcl");
        let other_program =
            serial2::SerialPort::open(relay.device(), serial2::KeepSettings).unwrap();
        let other_program = std::fs::File::from(std::os::fd::OwnedFd::from(other_program));
        if is_busy {
            other_program.lock().unwrap();
        }
        failure_on(&relay.target());
        assert!(stty("-a").contains("-hupcl"));
    }
}

#[test]
fn a_port_without_permission_names_the_group_to_join() {
    let relay = fake_board("\r\n# ");
    std::fs::set_permissions(relay.device(), std::os::unix::fs::PermissionsExt::from_mode(0o000))
        .unwrap();
    let host = Host::new();
    let is_root = host.program("id").arg("-u").read().unwrap().trim() == "0";
    let mut command = host.program(if is_root { "setpriv" } else { "env" });
    // Root could open it all the same.
    command.args(is_root.then_some("--bounding-set=-dac_override"));
    command.args([env!("CARGO_BIN_EXE_stackwire"), "list", &relay.target()]);
    Background::start(command).wait().exits(1).says("no permission").says("dialout");
}

#[test]
fn a_silent_line_is_told_from_a_wrong_baud_rate_and_from_a_busy_console() {
    let relays = ["", "\r\n# ", "\r\n"].map(fake_board);
    let host = Host::new();
    let targets = [relays[0].target(), relays[1].target() + "@57600", relays[2].target()];
    // At the wrong rate the board understands nothing, but what it prints still comes through.
    let runs = targets.map(|target| host.spawn(&["list", &target]));
    eventually("the port is open", || !relays[1].take_typed().is_empty());
    relays[1].interject("\r\nroot@board:~# ");
    for (run, cause) in runs.into_iter().zip(["is silent", "probably not 57600", "shows no prompt"])
    {
        run.wait().exits(1).says(cause);
    }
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
