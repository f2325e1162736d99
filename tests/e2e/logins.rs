//! A detached capture outlives its login under systemd, whatever that does at a logout.

use crate::harness::*;

const USER: &str = "trusted@board-openssh";
const SPIN: &str = "while :; do for i in $(seq 300); do :; done; sleep 1; done";
/// Nothing of the user's remains, but for the agent's own file.
const IS_TIDY: &str = "! systemctl is-active user-1001.slice && [ ! -e /home/trusted/.stackwire-lingers ] && \
                       [ ! -e /var/lib/systemd/linger/trusted ] && ! systemctl | grep stackwire";

struct Bench {
    board: Lease,
    host: Host,
}

impl Bench {
    fn configure_logind(&self, settings: &str) {
        self.board.run(&format!(
            "printf '[Login]\\nUserStopDelaySec=0\\n{settings}\\n' >/etc/systemd/logind.conf && \
             systemctl restart systemd-logind"
        ));
    }

    fn until(&self, condition: &str) {
        eventually(condition, || self.board.sh(condition).is_ok());
    }

    /// Returns once the connection's unit is gone.
    fn detach(&self, flags: &[&str], script: &str) -> Outcome {
        let line = [&["record", USER, "--detach"], flags, &["--", "sh", "-c", script]].concat();
        let outcome = self.host.run(&line);
        self.until("! systemctl | grep lab-ssh@");
        outcome
    }

    #[track_caller]
    fn assert_it_runs_on(&self, flags: &[&str]) {
        self.until("! systemctl | grep session-.*scope");
        self.board.run("sleep 3");
        self.host.run(&[&["collect", USER, "--list"], flags].concat()).prints("is running");
        self.assert_it_is_collected(flags);
    }

    #[track_caller]
    fn assert_it_is_collected(&self, flags: &[&str]) {
        self.host.run(&[&["collect", USER], flags].concat()).success();
        let info = self.host.info();
        assert!(info.finished && info.samples > 0, "{info:?}");
        self.until(IS_TIDY);
    }
}

#[test]
#[ignore = "soak: it fetches and boots another system"]
fn a_detached_capture_outlives_its_login_under_logind() {
    let disk = Disk::with_root(Init::Logind).unwrap();
    let board = private_guest(disk.guest());
    // As in Debian 12, a user's only place in RAM is /dev/shm.
    board.run("/etc/start-logins && umount /tmp && echo 1 >/proc/sys/kernel/perf_event_paranoid");
    let bench = Bench { host: Host::on(&board), board };

    bench.configure_logind("KillUserProcesses=no");
    bench.detach(&["--duration", "2"], SPIN).success();
    bench.board.run(
        "until [ -e /dev/shm/*spool*/end ] || [ ! -e /dev/shm/*spool* ]; do sleep 1; done; sleep 5",
    );
    bench.assert_it_is_collected(&[]);

    bench.configure_logind("KillUserProcesses=yes");
    bench.detach(&["--sudo"], SPIN).success();
    bench.assert_it_runs_on(&["--sudo"]);
    bench.detach(&[], SPIN).success().says("Lingering is on");
    bench.assert_it_runs_on(&[]);
    bench.host.run(&["record", USER, "--detach", "--", "/missing"]).exits(1);
    bench.until(IS_TIDY);

    // No session and no session bus: the connection's own unit is what would kill it.
    bench.board.run("sed -i 's/UsePAM yes/UsePAM no/' /etc/ssh/sshd_config; systemctl --global mask dbus.socket");
    bench.detach(&[], SPIN).success();
    bench.assert_it_runs_on(&[]);

    bench.board.run("systemctl mask --now polkit");
    bench.detach(&[], SPIN).exits(1).says("may not turn on lingering").says("--sudo");
    bench.until(IS_TIDY);
    bench.board.run("systemctl mask --now systemd-logind dbus.socket dbus");
    bench.detach(&["--sudo"], SPIN).success();
    bench.assert_it_runs_on(&["--sudo"]);
}
