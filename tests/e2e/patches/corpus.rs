//! Real programs, with every function probed at once. QEMU's own log of what it runs has the true counts.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::harness::corpus::{Program, Recipe};
use crate::harness::*;

/// Where QEMU loads a position-independent program.
const QEMUS_BIAS: u64 = 0x4000_0000;
const LUA: &str = "local t = {} for i = 1, SIZE do t[i] = ('%d:%g'):format(i * 7919 % 101, math.sin(i)) end
    table.sort(t) print(#table.concat(t):gsub('%d+', string.reverse), pcall(error, 'thrown'), utf8.char(228))
    for n in coroutine.wrap(function() for i = 1, 3 do coroutine.yield(i // 2) end end) do print(n) end
    print(load(string.dump(function(a, ...) return a .. select('#', ...) end))('x', 1, 2)) collectgarbage()";
const SQL: &str = "create table t(a integer primary key, b text); create index i on t(b);
    with recursive n(x) as (select 1 union all select x + 1 from n where x < SIZE)
      insert into t select x, printf('%d-%.2f', x * 7919 % 101, x / 3.0) from n;
    update t set b = upper(b) || json_array(a) where a % 3 = 0; delete from t where b like '1%';
    select count(*), max(b), sum(a) over () from t group by a % 3 order by 2;";

/// A small job ends before any function is let go. A large one reaches more code.
fn argument(program: Program, is_large: bool, host: &Host, board: &Lease) -> String {
    let size = |large: &'static str, small| if is_large { large } else { small };
    match program {
        Program::Lua => {
            let path = format!("/tmp/job-{}.lua", is_large);
            std::fs::write(host.path("job.lua"), LUA.replace("SIZE", size("3000", "5"))).unwrap();
            board.push_to(&host.path("job.lua"), &path).unwrap();
            path
        }
        Program::Sqlite if is_large => SQL.replace("SIZE", "2000"),
        Program::Sqlite => {
            "create table t(a); insert into t values (1), (2); select sum(a) from t".into()
        }
        Program::Zstd => size("300000", "120").into(),
    }
}

/// How often each function's first instruction ran. Those that loop back to it are left out.
fn true_counts(path: &Path, argument: &str, host: &Host) -> BTreeMap<String, u64> {
    let listing = Command::new("arm-linux-gnueabihf-objdump")
        .args(["-d", "--no-show-raw-insn"])
        .arg(path)
        .read()
        .unwrap();
    let (mut names, mut looping, mut current) = (BTreeMap::new(), BTreeSet::new(), String::new());
    for line in listing.lines() {
        if let Some((address, name)) = line.strip_suffix(">:").and_then(|it| it.split_once(" <")) {
            names.insert(u64::from_str_radix(address, 16).unwrap(), name.to_owned());
            current = name.into();
        } else if line.ends_with(&format!("<{current}>")) && !line.contains("\tbl\t") {
            looping.insert(current.clone());
        }
    }
    let original = |name: &str| match name.contains(".part.") {
        true => name.to_owned(),
        false => name.split('.').next().unwrap().to_owned(),
    };
    let looping = BTreeSet::from_iter(looping.iter().map(|it| original(it)));
    let mut qemu = Command::new("qemu-arm");
    qemu.args(["-L", "/usr/arm-linux-gnueabihf", "-d", "exec,nochain"]).arg(path);
    qemu.arg(if argument.ends_with(".lua") { host.path("job.lua") } else { argument.into() });
    let mut child = qemu.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut counts = BTreeMap::new();
    for line in BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap) {
        let Some(pc) = line.split('/').nth(1).and_then(|it| u64::from_str_radix(it, 16).ok())
        else {
            continue;
        };
        let name = names.get(&pc.wrapping_sub(QEMUS_BIAS)).map(|it| original(it));
        if let Some(name) =
            name.filter(|it| !looping.contains(it) && !it.contains('@') && !it.is_empty())
        {
            *counts.entry(name).or_default() += 1;
        }
    }
    assert!(child.wait().unwrap().success() && counts["main"] == 1);
    counts
}

/// Gives the counts, and the share of functions that was refused.
fn probe_all(
    host: &Host,
    board: &Lease,
    files: &[&str],
    job: &[&str],
) -> (BTreeMap<String, u64>, f64) {
    let alone = board.run(&shlex::try_join(job.iter().copied()).unwrap());
    let calls = Vec::from_iter(files.iter().map(|file| format!("--calls={file}:*")));
    let flags = ["trace", "root@board", "--summary", "--json", "--memory=64M"]
        .into_iter()
        .chain(calls.iter().map(|it| &**it));
    let outcome =
        host.run(&Vec::from_iter(flags.chain(["--"]).chain(job.iter().copied()))).success();
    let mut said = outcome.stderr.lines();
    let missing = alone.lines().find(|line| !said.any(|it| it == *line));
    assert!(!alone.is_empty() && missing.is_none(), "{job:?} did not print {missing:?}");
    assert!(!outcome.stderr.contains("in process"), "{}", outcome.stderr);
    let rows = items(&outcome.json()["summary"]).to_vec();
    let counts = rows
        .iter()
        .map(|it| (it["name"].as_str().unwrap().to_owned(), it["calls"].as_u64().unwrap()));
    let refusal = outcome.stderr.lines().find(|line| line.ends_with("cannot be timed safely:"));
    let numbers = refusal
        .iter()
        .flat_map(|it| it.split(' '))
        .filter_map(|it| it.replace(',', "").parse().ok());
    (counts.collect(), numbers.reduce(|refused: f64, chosen| refused / chosen).unwrap_or(0.0))
}

#[test]
#[ignore = "soak: it compiles 18 large programs"]
fn every_function_of_lua_sqlite_and_zstd_is_counted_exactly_and_does_what_it_did() {
    let board = guest(Spec::a15().icount());
    for recipe in Recipe::all().into_iter().filter(|it| it.instructions == "-mthumb") {
        for program in Program::ALL {
            let (host, built) = (Host::on(&board), recipe.build_program(program).unwrap());
            let path = board.push(&built).unwrap();
            probe_all(&host, &board, &[&path], &[&path, &argument(program, true, &host, &board)]);
            let argument = argument(program, false, &host, &board);
            let (counts, refused) = probe_all(&host, &board, &[&path], &[&path, &argument]);
            let truth = true_counts(&built, &argument, &host);
            let wrong = Vec::from_iter(
                truth.iter().map(|it| (it, counts.get(it.0))).filter(|it| Some(it.0.1) != it.1),
            );
            println!(
                "{recipe}: {} functions ran, {} calls, {refused:.3} refused",
                truth.len(),
                truth.values().sum::<u64>()
            );
            assert!(wrong.is_empty() && refused < 0.05, "{recipe}: {wrong:?}");
            board.run(&format!("rm {path}"));
        }
    }
}

#[test]
#[ignore = "soak: it takes long"]
fn debians_programs_do_what_they_did_with_every_function_of_theirs_and_of_their_libraries_probed() {
    for spec in [Spec::a15(), Spec::aarch64()] {
        let board = guest(spec.icount());
        let host = Host::on(&board);
        board.add_packages(&["zstd"], &["usr/bin/zstd", "usr/lib/*/liblz4*"]).unwrap();
        let [lua, sql] =
            [Program::Lua, Program::Sqlite].map(|it| argument(it, true, &host, &board));
        let zstd = "zstd -q -7 </bin/busybox | zstd -d | md5sum";
        let jobs = [
            (&["/usr/bin/lua5.4", "libc.so", "libm.so"][..], &["lua5.4", &lua][..]),
            (&["/usr/bin/sqlite3", "libsqlite3.so", "libc.so"], &["sqlite3", ":memory:", &sql]),
            (&["/usr/bin/zstd", "libc.so"], &["sh", "-c", zstd]),
        ];
        for (files, job) in jobs {
            let (counts, refused) = probe_all(&host, &board, files, job);
            println!("{}: {} functions ran, {refused:.3} refused", files[0], counts.len());
            assert!(counts.len() > 200 && refused < 0.05);
        }
    }
}
