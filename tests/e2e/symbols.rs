//! Finding the right binary, and the right name in it.

use std::collections::BTreeSet;
use std::path::Path;

use super::record::assert_known_chains;
use crate::harness::*;

/// Runs a script in the host's folder, with the cross tools as `$T-objcopy` and so on.
fn sh(host: &Host, script: &str) -> String {
    host.program("sh").args(["-ec", script]).env("T", "arm-linux-gnueabihf").read().unwrap()
}

/// A host with `full` and its stripped copy `app`, whose run is recorded with nothing fetched.
fn stripped_run(flags: &str) -> (Host, String) {
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    std::fs::copy(
        Workload::new("chain.c").flags(flags).build(board.arch).unwrap(),
        host.path("full"),
    )
    .unwrap();
    sh(
        &host,
        "$T-objcopy --only-keep-debug full app.debug; $T-objcopy -S --add-gnu-debuglink=app.debug full app",
    );
    board.push_to(&host.path("app"), "/w/app").unwrap();
    host.run(&["record", "root@board", "--no-fetch", "--", "/w/app", "2"])
        .success()
        .says("missing-binary");
    (host, board.sysroot().unwrap().display().to_string())
}

/// Asserts that the chains are known, and says whether `burn` has its file and line.
#[track_caller]
fn has_lines(host: &Host, flags: &[&str]) -> bool {
    let samples = host.script_with(flags);
    assert_known_chains(&samples);
    let mut frames = samples.iter().flat_map(|sample| &sample.frames);
    assert!(
        frames
            .clone()
            .all(|frame| !frame.function.as_ref().is_some_and(|name| name.starts_with('$')))
    );
    frames.any(|frame| {
        frame.function.as_deref() == Some("burn")
            && frame.line.is_some()
            && frame.file.as_ref().unwrap().ends_with("chain.c")
    })
}

const BY_BUILD_ID: &str = "id=$($T-readelf -n full | sed -n 's/.*Build ID: //p'); d=root/usr/lib/debug/.build-id/${id%${id#??}}; mkdir -p $d; f=$d/${id#??}.debug";

#[test]
fn debug_files_are_found_wherever_builds_put_them() {
    let (host, libraries) = stripped_run("");
    for (layout, script) in [
        ("Buildroot's staging", "cp full root/w/app"),
        ("Yocto", "mkdir root/w/.debug; cp app.debug root/w/.debug/app"),
        ("a debug link", "cp app.debug root/w/"),
        ("GDB's folder", "mkdir -p root/usr/lib/debug/w; cp app.debug root/usr/lib/debug/w/"),
        (
            "Debian",
            &format!("{BY_BUILD_ID}; $T-objcopy --compress-debug-sections=zlib app.debug $f"),
        ),
        ("zstd", &format!("{BY_BUILD_ID}; $T-objcopy --compress-debug-sections=zstd app.debug $f")),
        (
            "dwz",
            &format!(
                "{BY_BUILD_ID}; cp full $f; cp full twin; dwz -m root/usr/lib/debug/shared -M /usr/lib/debug/shared $f twin"
            ),
        ),
        (
            "a link that is absolute",
            "mv root/w root/real; ln -s /real root/w; cp full root/real/app",
        ),
    ] {
        sh(&host, &format!("rm -rf root; mkdir -p root/w; cp app root/w/; {script}"));
        assert!(has_lines(&host, &["--sysroot", "root", "--sysroot", &libraries]), "{layout}");
    }
    assert!(has_lines(&host, &["--symbols", "full", "--sysroot", &libraries]));
    sh(
        &host,
        "$T-objcopy -g app.debug mini; xz mini; mkdir packed; $T-objcopy --add-section .gnu_debugdata=mini.xz app packed/app",
    );
    assert!(!has_lines(&host, &["--symbols", "packed", "--sysroot", &libraries]));
}

#[test]
fn without_a_build_id_a_binary_is_matched_by_its_code() {
    let (host, libraries) = stripped_run("-Wl,--build-id=none");
    assert!(has_lines(&host, &["--symbols", "full", "--sysroot", &libraries]));
    assert!(has_lines(
        &host,
        &["--symbols", "app", "--symbols", "app.debug", "--sysroot", &libraries]
    ));
    sh(
        &host,
        "mkdir other; cp full other/app; printf x | dd of=other/app bs=1 seek=1500 conv=notrunc 2>/dev/null",
    );
    host.run(&["report", "--symbols", "other"]).success().says("its code differs");
}

#[test]
fn debuginfod_serves_binaries_and_debug_files_and_they_are_cached() {
    let (host, libraries) = stripped_run("");
    sh(&host, "mkdir served; cp app app.debug served/");
    // It listens on every address, so it and its clients get a network with only loopback in it.
    let script = format!(
        "ip link set lo up; debuginfod -F -p 8002 -d :memory: served >log 2>&1 & server=$!; trap 'kill $server' EXIT
         id=$($T-readelf -n full | sed -n 's/.*Build ID: //p'); export DEBUGINFOD_URLS=http://127.0.0.1:8002
         for kind in executable debuginfo; do
           for try in $(seq 300); do curl -sfo /dev/null $DEBUGINFOD_URLS/buildid/$id/$kind && break; sleep 0.2; done
         done
         {} info --sysroot {libraries}",
        env!("CARGO_BIN_EXE_stackwire")
    );
    host.program("unshare")
        .args(["--map-root-user", "--net", "sh", "-ec", &script])
        .env("T", "arm-linux-gnueabihf")
        .read()
        .unwrap();
    assert!(has_lines(&host, &["--sysroot", &libraries]));
}

#[test]
fn a_damaged_file_costs_only_its_own_frames_and_is_named() {
    let (host, libraries) = stripped_run("");
    let (whole, info) = (std::fs::read(host.path("full")).unwrap(), host.info());
    let resolve = |bytes: &[u8]| {
        std::fs::write(host.path("bad"), bytes).unwrap();
        let outcome =
            host.run(&["info", "--json", "--symbols", "bad", "--sysroot", &libraries]).success();
        assert_eq!(outcome.json()["samples"], info.samples);
        outcome
    };
    resolve(&whole[..whole.len() / 2]).says("bad is damaged");
    let offset = sh(&host, "$T-objdump -h full | awk '$2 == \".debug_info\" { print $6 }'");
    let mut bad_dwarf = whole.clone();
    bad_dwarf[usize::from_str_radix(offset.trim(), 16).unwrap()..][..64].fill(0xfe);
    resolve(&bad_dwarf).says("cannot read its DWARF");
    for seed in 1..6usize {
        let mut noisy = whole.clone();
        (0..40).for_each(|hit| {
            noisy[0x400 + (seed * 7919 + hit * hit * 131) % (whole.len() - 0x400)] ^= 0xa5
        });
        resolve(&noisy);
    }
}

fn plugin(name: &str) -> Workload {
    Workload::new("plugin.c")
        .flags(&format!("-shared -fPIC -s -DPLUGIN={name}"))
        .named(&format!("lib{name}.so"))
}

#[test]
fn each_sample_gets_what_was_mapped_at_its_time_and_no_neighbours_name() {
    let board = guest(Spec::a9());
    let [first, other, program, chain] =
        [plugin("first"), plugin("other"), Workload::new("plugins.c"), Workload::new("chain.c")]
            .map(|w| board.install(&w));
    let host = Host::on(&board);
    host.run(&["record", "root@board", "--", &program, &first, "first", &other, "other", &chain])
        .success();
    let mut seen = Vec::new();
    for sample in host.script() {
        let Some(leaf) = sample.frames.first().filter(|frame| !frame.kernel) else { continue };
        let (module, function) =
            (leaf.module.as_deref().unwrap(), leaf.function.as_deref().unwrap_or("?"));
        let stage = ["first", "other"].into_iter().find(|name| {
            module.ends_with(&format!("lib{name}.so")) && sample.functions().contains(name)
        });
        if let Some(name) = stage.filter(|&name| name != function) {
            assert!(
                function.starts_with(&format!("lib{name}.so+0x"))
                    && sample.has_chain(&[function, name, "main"]),
                "{sample:?}"
            );
            assert_eq!(sample.comm.as_deref(), Some("a;<b> \x1b[2J\\xff"));
        }
        seen.extend(stage.or((function == "burn").then_some("exec")));
    }
    seen.dedup();
    assert_eq!(seen, ["first", "other", "exec"]);
}

#[test]
fn the_mapped_file_is_used_after_it_is_replaced_and_inside_a_chroot() {
    let board = guest(Spec::a9());
    let chain = board.install(&Workload::new("chain.c").flags("-static").named("static"));
    let start = format!(
        "mkdir /w/jail; cp {chain} /w/gone; cp {chain} /w/jail/sqlite3; cp /usr/bin/lua5.4 /sqlite3
         /w/gone 900 >/dev/null 2>&1 & echo $! >/tmp/pid; until [ $(cat /proc/$!/comm) = gone ]; do :; done
         rm /w/gone; cp /usr/bin/lua5.4 /w/gone"
    );
    let _running = board.change(&start, "kill $(cat /tmp/pid); rm -r /w/jail /w/gone /sqlite3");
    for pretence in ["", "mmap2"] {
        for job in
            [&["-p", "gone", "--duration", "2"][..], &["--", "chroot", "/w/jail", "/sqlite3", "2"]]
        {
            let host = Host::on(&board).env("STACKWIRE_PRETEND_MISSING", pretence);
            host.run(&[&["record", "root@board"], job].concat()).success();
            assert_known_chains(&host.script());
        }
    }
}

#[test]
fn a_sysroot_that_differs_is_refused_and_the_hosts_own_files_are_never_used() {
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    let path = host.path("chain").display().to_string();
    let [right, wrong] =
        ["", "-O0"].map(|flags| Workload::new("chain.c").flags(flags).build(board.arch).unwrap());
    let _copy = board.change("true", &format!("rm -r {}", host.path("").display()));
    board.push_to(&right, &path).unwrap();
    sh(
        &host,
        &format!(
            "cp {} chain; mkdir -p root{}; cp {} root{path}",
            right.display(),
            host.path("").display(),
            wrong.display()
        ),
    );
    host.run(&["record", "root@board", "--no-fetch", "--", &path, "2"]).success();
    assert!(host.script().iter().all(|sample| !sample.functions().contains(&"burn")));
    host.run(&["record", "root@board", "--sysroot", "root", "--", &path, "2"])
        .success()
        .says("its build id differs");
    assert!(has_lines(&host, &[]));
}

#[test]
fn vmlinux_and_an_out_of_tree_module_give_kernel_frames_files_and_lines() {
    let board = guest(Spec::a9());
    let module = Build::Patched.module(&workloads().join("fpga-driver.c")).unwrap();
    let _loaded =
        board.change(&format!("insmod {}", board.push(&module).unwrap()), "rmmod fpga_driver");
    let host = Host::on(&board);
    host.run(&["record", "root@board", "--", "cat", "/sys/module/fpga_driver/parameters/status"])
        .success();
    let places = |flags: &[&str]| -> BTreeSet<_> {
        let samples = host.script_with(flags);
        let in_driver = samples.iter().filter(|sample| {
            sample.frames.iter().any(|frame| frame.module.as_deref() == Some("[fpga_driver]"))
        });
        let frames = in_driver.flat_map(|sample| &sample.frames).filter(|frame| frame.kernel);
        let file_name = |frame: &Frame| {
            Some(Path::new(frame.file.as_ref()?).file_name()?.display().to_string())
        };
        frames
            .map(|frame| {
                format!(
                    "{} {}",
                    frame.function.as_deref().unwrap_or("?"),
                    frame.line.and(file_name(frame)).unwrap_or_default()
                )
            })
            .collect()
    };
    assert!(places(&[]).contains("fpga_wait "));
    let vmlinux = Build::Patched.vmlinux().unwrap();
    let placed =
        places(&["--symbols", vmlinux.to_str().unwrap(), "--symbols", module.to_str().unwrap()]);
    for place in
        ["poll_register fpga-driver.c", "fpga_wait fpga-driver.c", "param_attr_show params.c"]
    {
        assert!(placed.contains(place), "no {place} in {placed:?}");
    }
}

#[test]
fn a_kernel_module_that_comes_or_is_replaced_has_its_own_names_or_none() {
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    let source = std::fs::read_to_string(workloads().join("fpga-driver.c")).unwrap();
    std::fs::write(host.path("dma-driver.c"), source.replace("fpga_wait", "dma_wait")).unwrap();
    let [fpga, dma] = [workloads().join("fpga-driver.c"), host.path("dma-driver.c")]
        .map(|source| board.push(&Build::Patched.module(&source).unwrap()).unwrap());
    let _tidy = board.change("true", "rmmod fpga_driver; rmmod dma_driver; true");
    let names_after = |script: String| -> BTreeSet<_> {
        let script = script + "; cat /sys/module/*_driver/parameters/status";
        host.run(&["record", "root@board", "--", "sh", "-c", &script]).success();
        let frames = host.script().into_iter().flat_map(|sample| sample.frames);
        let is_driver = |name: &String| name == "fpga_wait" || name == "dma_wait";
        frames.filter_map(|frame| frame.function).filter(is_driver).collect()
    };
    assert_eq!(names_after(format!("insmod {fpga}")), ["fpga_wait".into()].into());
    assert_eq!(
        names_after(format!("rmmod fpga_driver; insmod {fpga}")),
        ["fpga_wait".into()].into()
    );
    let names = names_after(format!("rmmod fpga_driver; sleep 0.2; insmod {dma}"));
    let is_in_same_place = host.info().warning("kernel-module-replaced").is_some();
    assert_eq!(Vec::from_iter(names), &["dma_wait"][usize::from(is_in_same_place)..]);
}

#[test]
fn split_dwarf_gives_inlined_frames_from_a_dwo_or_a_dwp() {
    let board = guest(Spec::zynq());
    let host = Host::on(&board);
    let build = "mkdir built && cd built && clang --target=arm-linux-gnueabihf -O2 -gsplit-dwarf \
        -gdwarf-4 -fno-split-dwarf-inlining -c \"$0\" && arm-linux-gnueabihf-gcc -o split *.o -pthread && \
        mkdir ../dwo ../dwp && arm-linux-gnueabihf-dwp -o ../dwp/split.dwp *.dwo && mv *.dwo ../dwo";
    host.program("sh").args(["-c", build]).arg(workloads().join("hotline.c")).read().unwrap();
    let program = board.push(&host.path("built/split")).unwrap();
    host.run(&["record", "root@board", "--symbols", "built", "--", &program, "20"])
        .success()
        .says("hotline.dwo");
    let has_inlined = |folder| {
        let samples = host.script_with(&["--symbols", "built", "--symbols", folder]);
        samples.iter().flat_map(|sample| &sample.frames).any(|frame| frame.inlined && !frame.kernel)
    };
    assert_eq!(["built", "dwo", "dwp"].map(has_inlined), [false, true, true]);
}
