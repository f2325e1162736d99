//! The programs that check what `export` writes: linters, a browser, and each format's own reader.

use crate::run::Run;
use crate::{cache, packages, workspace};
use anyhow::Result;
use stackwire_emulator::fingerprint;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

const PERFETTO: [&str; 2] = ["perfetto==0.59.1", "protobuf==7.37.1"];

/// Installs the packages of `tests/viewers` outside the checkout, and returns their folder.
fn node_modules() -> Result<PathBuf> {
    let source = workspace().join("tests/viewers");
    let name = format!("npm-{}", fingerprint([fs::read(source.join("package-lock.json"))?]));
    let folder = cache().folder(&name, |folder| {
        for file in ["package.json", "package-lock.json"] {
            fs::copy(source.join(file), folder.join(file))?;
        }
        // Node from other sources than Debian brings an npm of its own, and conflicts with Debian's.
        if Command::new("npm").arg("--version").read().is_err() {
            packages::install(&["npm"])?;
        }
        let install = ["ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
        Command::new("npm").current_dir(folder).args(install).run()
    })?;
    Ok(folder.join("node_modules"))
}

fn node_tool(name: &str) -> Result<Command> {
    let mut tool = Command::new(node_modules()?.join(".bin").join(name));
    tool.current_dir(workspace());
    Ok(tool)
}

pub fn lint() -> Result<()> {
    node_tool("biome")?.args(["ci", "--error-on-warnings"]).run()?;
    node_tool("tsc")?.args(["--project", "tests/viewers"]).run()
}

/// Runs one scenario of `tests/viewers/browser.js` on a file, and returns the JSON that it prints.
pub fn browse(scenario: &str, file: &Path) -> Result<String> {
    let mut node = Command::new("node");
    node.env("NODE_PATH", node_modules()?).arg(workspace().join("tests/viewers/browser.js"));
    node.arg(scenario).arg(file).read()
}

/// Opens a page in Firefox, and returns the JSON that `tests/viewers/firefox.js` gives of it.
pub fn in_firefox(page: &Path) -> Result<String> {
    let mut node = Command::new("node");
    node.arg(workspace().join("tests/viewers/firefox.js")).arg(page).read()
}

/// What `go tool pprof` prints.
pub fn pprof(flags: &[&str], file: &Path) -> Result<String> {
    Command::new("go").args(["tool", "pprof", "-symbolize=none"]).args(flags).arg(file).read()
}

/// Loads a file with the Firefox Profiler's own command, and returns its answer to each query.
pub fn firefox<const N: usize>(file: &Path, queries: [&str; N]) -> Result<[String; N]> {
    let session = tempfile::tempdir()?;
    let tool = || {
        let mut tool = node_tool("profiler-cli")?;
        tool.env("PROFILER_CLI_SESSION_DIR", session.path())
            .env("PROFILER_CLI_NO_SYMBOLICATE", "1");
        anyhow::Ok(tool)
    };
    // Its `load` gives the daemon only half a second to start, which a busy machine misses.
    let ask = |query: &str| tool()?.args(query.split(' ')).args(["--session", "test"]).read();
    let mut daemon = tool()?.arg("--daemon").arg(file).args(["--session", "test"]).spawn()?;
    let deadline = Instant::now() + Duration::from_secs(200);
    // A question that comes before this file can remove the session, as if it were stale.
    let is_ready = || session.path().join("current.txt").exists() && ask("status").is_ok();
    while !is_ready() && daemon.try_wait()?.is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(500));
    }
    let answers: Result<Vec<_>> = queries.into_iter().map(ask).collect();
    daemon.kill()?;
    daemon.wait()?;
    let mut answers = answers?.into_iter();
    Ok(queries.map(|_| answers.next().unwrap_or_default()))
}

/// A trace as JSON, decoded by Perfetto's own schema. A field that it does not know is an error.
pub fn perfetto(file: &Path) -> Result<String> {
    let modules = cache().folder(&format!("pip-{}", fingerprint(PERFETTO)), |folder| {
        let install = ["-m", "pip", "install", "--quiet", "--no-deps", "--target"];
        Command::new("python3").args(install).arg(folder).args(PERFETTO).read().map(drop)
    })?;
    let script = "\
import sys
from google.protobuf.json_format import MessageToJson
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
trace = Trace.FromString(open(sys.argv[1], 'rb').read())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, 'unknown fields'
print(MessageToJson(trace, indent=None))";
    Command::new("python3").env("PYTHONPATH", modules).args(["-c", script]).arg(file).read()
}
