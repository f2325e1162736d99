//! Runs the `stackwire` command, in a folder and with a cache that are the test's own.

use super::{Guest, Info, PATIENCE, Run, Sample, eventually, json_lines};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// A guest takes seconds to list them, so the hosts of one run share this part of their cache.
static KERNEL_SYMBOLS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("kernel-symbols");
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
});

/// A user's machine on which stackwire has never run.
pub struct Host {
    folder: TempDir,
    environment: Vec<(String, OsString)>,
}

impl Host {
    #[expect(clippy::new_without_default, reason = "it makes a folder")]
    pub fn new() -> Self {
        let folder = TempDir::with_prefix("stackwire-test-").unwrap();
        let cache = folder.path().join("cache").into();
        Self { folder, environment: vec![("XDG_CACHE_HOME".into(), cache)] }
    }

    /// One from which `root@board`, `user@board` and `trusted@board` reach `guest`.
    pub fn on(guest: &Guest) -> Self {
        let host = Self::new().env("STACKWIRE_SSH", guest.ssh_command());
        fs::create_dir_all(host.path("cache/stackwire")).unwrap();
        std::os::unix::fs::symlink(&*KERNEL_SYMBOLS, host.path("cache/stackwire/kernels")).unwrap();
        host
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.into(), value.as_ref().into()));
        self
    }

    /// A path in the folder where commands run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_stackwire"));
        command.args(arguments);
        command
    }

    /// Any program, in this host's folder and environment.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command.env_remove("DEBUGINFOD_URLS");
        command.envs(self.environment.iter().cloned());
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Background {
        Background::start(self.command(arguments))
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.spawn(arguments).wait()
    }

    /// Runs a line, split at its spaces.
    pub fn typed(&self, line: &str) -> Outcome {
        self.run(&Vec::from_iter(line.split(' ')))
    }

    /// The output of a command that must succeed and print one JSON value.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> serde_json::Value {
        self.run(arguments).success().json()
    }

    /// `info --json` of `stackwire.rec`.
    pub fn info(&self) -> Info {
        self.info_of("stackwire.rec")
    }

    pub fn info_of(&self, file: &str) -> Info {
        serde_json::from_value(self.json(&["info", file, "--json"])).unwrap()
    }

    /// `script --json` of `stackwire.rec`.
    pub fn script(&self) -> Vec<Sample> {
        self.script_with(&[])
    }

    pub fn script_with(&self, arguments: &[&str]) -> Vec<Sample> {
        let arguments = [&["script", "--json"], arguments].concat();
        json_lines(&self.run(&arguments).success().stdout)
    }
}

/// A command that is running, in a process group of its own. Dropping it kills the group.
pub struct Background {
    child: Child,
    output: TempDir,
    spelled: String,
}

impl Background {
    pub fn start(mut command: Command) -> Self {
        let output = TempDir::with_prefix("stackwire-test-").unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        command.stdout(file("stdout")).stderr(file("stderr"));
        Self {
            child: command.process_group(0).spawn().expect("it starts"),
            output,
            spelled: xtask::run::spell(&command),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal, such as `TERM` or `KILL`, to this process alone.
    pub fn signal(&self, name: &str) {
        assert!(kill(name, &self.pid().to_string()));
    }

    /// Interrupts its whole process group, as a terminal does.
    pub fn press_ctrl_c(&self) {
        assert!(kill("INT", &format!("-{}", self.pid())));
    }

    /// What it has printed so far: standard output, then standard error.
    pub fn output(&self) -> String {
        self.read("stdout") + &self.read("stderr")
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        eventually(&format!("it prints {text:?}"), || {
            let ended = self.child.try_wait().unwrap().is_some();
            let output = self.output();
            assert!(!ended || output.contains(text), "no {text:?} in:\n{output}");
            output.contains(text)
        });
    }

    pub fn wait(mut self) -> Outcome {
        let start = Instant::now();
        let status = loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                break status;
            }
            let hangs = start.elapsed() > PATIENCE;
            assert!(!hangs, "`{}` hangs:\n{}", self.spelled, self.output());
            std::thread::sleep(Duration::from_millis(10));
        };
        Outcome {
            command: self.spelled.clone(),
            code: status.code(),
            stdout: self.read("stdout"),
            stderr: self.read("stderr"),
        }
    }

    fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.output.path().join(name)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            kill("KILL", &format!("-{}", self.pid()));
            let _ = self.child.wait();
        }
    }
}

fn kill(signal: &str, whom: &str) -> bool {
    let script = format!("kill -s {signal} -- {whom}");
    Command::new("sh").args(["-c", &script]).read().is_ok()
}

/// How a command ended.
pub struct Outcome {
    command: String,
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Asserts that standard error has `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} from {self}");
        self
    }

    /// Asserts that standard output has `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} from {self}"))
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (command, stdout, stderr) = (&self.command, &self.stdout, &self.stderr);
        write!(out, "`{command}`\n-- stdout:\n{stdout:.4000}\n-- stderr:\n{stderr}")
    }
}

/// A `record` that must fail.
#[track_caller]
pub fn failure_on(target: &str) -> Outcome {
    Host::new().run(&["record", target, "--", "true"]).exits(1)
}
