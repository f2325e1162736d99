//! The packages, and the build script's promise that there is no host without agents.

use crate::harness::*;
use std::fs;
use std::path::Path;

#[test]
fn the_deb_and_the_tarball_record_a_cortex_a9_and_bring_their_manuals() {
    let folder = tempfile::tempdir().unwrap();
    let built = Path::new(env!("CARGO_BIN_EXE_stackwire"));
    let packages = xtask::dist::package(built, folder.path()).unwrap();
    let board = guest(Spec::zynq());
    let host = Host::on(&board);
    for prefix in packages.unpack(folder.path()).unwrap() {
        let mut installed = host.program(prefix.join("bin/stackwire"));
        installed.args(["record", "root@board", "--", "lua5.4", "-e", "for i = 1, 3e6 do end"]);
        Background::start(installed).wait().success();
        assert!(host.info().complete_stacks > 0);

        let page = prefix.join("share/man/man1/stackwire-record.1.gz");
        assert!(host.program("zcat").arg(page).read().unwrap().contains("stack\\-size"));
        let completions = prefix.join("share/bash-completion/completions/stackwire");
        let complete = "source $0; COMP_WORDS=(stackwire reco) COMP_CWORD=1; \
            _stackwire stackwire reco stackwire; echo ${COMPREPLY[*]}";
        let offered = host.program("bash").args(["-c", complete]).arg(completions).read();
        assert_eq!(offered.unwrap(), "record\n");
    }
}

#[test]
fn a_build_that_cannot_get_agents_stops_and_says_how_to() {
    let host = Host::new();
    let package = xtask::workspace().join("host");
    let mut rustc = host.program("rustc");
    rustc.current_dir(&package).args(["--edition=2024", "build.rs", "-o"]);
    rustc.arg(host.path("build-script")).read().unwrap();
    let build = |agents: &Path| {
        let mut script = host.program(host.path("build-script"));
        script.current_dir(&package).env("OUT_DIR", host.path(""));
        // A compiler with no targets, and a lab with nothing prepared.
        script.env("RUSTC", "true").env("STACKWIRE_LAB", host.path("lab"));
        script.env("STACKWIRE_AGENTS", agents);
        Background::start(script).wait()
    };
    build(Path::new("")).exits(1).says(
        "rustup target add armv5te-unknown-linux-musleabi armv7-unknown-linux-musleabi aarch64",
    );

    let agents = host.path("agents");
    fs::create_dir(&agents).unwrap();
    fs::write(agents.join("agent-armv7"), "\x7fELF for arm").unwrap();
    fs::write(agents.join("agent-aarch64"), "").unwrap();
    build(&agents).exits(1).says("agent-aarch64 is not an ELF");
    fs::write(agents.join("agent-aarch64"), "\x7fELF").unwrap();
    build(&agents).exits(1).says("agent-x86_64");
    for name in [
        "agent-x86_64",
        "agent-armv7-extras",
        "agent-aarch64-extras",
        "agent-armv5",
        "heap-armv7",
        "heap-aarch64",
        "heap-x86_64",
    ] {
        fs::write(agents.join(name), "\x7fELF").unwrap();
    }
    build(&agents).success();
    assert_eq!(fs::read(host.path("agent-armv7")).unwrap(), b"\x7fELF for arm");
}
