//! The harm suite's programs. Each does nothing until its input comes.

use crate::harness::*;

#[derive(Clone)]
pub struct Program {
    pub name: &'static str,
    pub path: String,
    pub command: String,
    /// A command that writes its input.
    pub input: &'static str,
    /// One that `--time-calls` can take.
    pub function: Option<&'static str>,
    pub is_dynamic: bool,
}

fn program(name: &'static str, path: &str, arguments: &str, input: &'static str) -> Program {
    let command = format!("{path} {arguments}");
    Program { name, path: path.into(), command, input, function: None, is_dynamic: true }
}

pub fn own(board: &Lease) -> Vec<Program> {
    let path = board.install(&Workload::new("faithful.c"));
    vec![Program { function: Some("step"), ..program("c", &path, "40", "echo") }]
}

pub fn all(board: &Lease) -> Vec<Program> {
    const PYTHON: &str = "echo 'import os, zlib; table = {str(n): n * n for n in range(50000)}; \
                          print(sum(table.values()), os.system(\"exit 3\"), zlib.crc32(bytes(9999999)))'";
    let built = |name, file| board.install(&Workload::new(file).named(name));
    board
        .add_packages(
            &["coreutils", "python3-minimal"],
            &["bin/dd", "usr/bin/python3*", "usr/lib/python3*", "lib/*/libexpat*"],
        )
        .unwrap();
    let more = [
        Program {
            function: Some("step"),
            ..program("cpp", &built("throws", "faithful.cpp"), "", "echo")
        },
        Program {
            function: Some("main.step"),
            is_dynamic: false,
            ..program("go", &built("grows", "faithful.go"), "", "echo")
        },
        program("sqlite3", "/usr/bin/sqlite3", ":memory:", "cat /w/load.sql"),
        program("xz", "/usr/bin/xz", "-1 -T2 --block-size=200K", "cat /bin/busybox"),
        program("dd", "/bin/sh", "", "echo 'dd if=/dev/zero bs=1M count=100 2>/dev/null | wc -c'"),
        program("python3", "/usr/bin/python3", "-I", PYTHON),
    ];
    own(board).into_iter().chain(more).collect()
}
