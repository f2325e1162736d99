//! Binaries and names that come from the board. The replay tests cover the host's own files.

use std::collections::BTreeSet;
use std::path::Path;

use crate::harness::*;

#[test]
fn the_mapped_file_is_used_after_it_is_replaced_and_inside_a_chroot() {
    let board = guest(Spec::a15().icount());
    let chain = board.install(&Workload::new("chain.c").flags("-static").named("static"));
    let start = format!(
        "mkdir /w/jail; cp {chain} /w/gone; cp {chain} /w/jail/sqlite3; cp /usr/bin/lua5.4 /sqlite3
         /w/gone 900 >/dev/null 2>&1 & echo $! >/tmp/pid; until [ $(cat /proc/$!/comm) = gone ]; do :; done
         rm /w/gone; cp /usr/bin/lua5.4 /w/gone"
    );
    let _running = board.change(&start, "kill $(cat /tmp/pid); rm -r /w/jail /w/gone /sqlite3");
    for missing in [&[][..], &["mmap2"]] {
        let _old = board.lacking(missing);
        for job in [
            &["-p", "gone", "--duration", "300ms"][..],
            &["--", "chroot", "/w/jail", "/sqlite3", "1"],
        ] {
            let host = Host::on(&board);
            host.run(&[&["record", "root@board"], job].concat()).success();
            assert_known_chains(&host.script());
        }
    }
}

#[test]
fn a_sysroot_that_differs_is_refused_and_the_hosts_own_files_are_never_used() {
    let board = guest(Spec::a15().icount());
    let host = Host::on(&board);
    let path = host.path("chain").display().to_string();
    let [right, wrong] =
        ["", "-O0"].map(|flags| Workload::new("chain.c").flags(flags).build(board.arch).unwrap());
    let _copy = board.change("true", &format!("rm -r {}", host.path("").display()));
    board.push_to(&right, &path).unwrap();
    let in_sysroot = host.path(&format!("root{path}"));
    std::fs::create_dir_all(in_sysroot.parent().unwrap()).unwrap();
    std::fs::copy(wrong, in_sysroot).unwrap();
    std::fs::copy(right, &path).unwrap();
    host.run(&["record", "root@board", "--no-fetch", "--", &path, "1"]).success();
    let unnamed = user_samples(host.script());
    assert!(unnamed.len() > 50 && unnamed.iter().all(|it| !it.functions().contains(&"burn")));
    host.run(&["record", "root@board", "--sysroot", "root", "--", &path, "1"])
        .success()
        .says("its build id differs");
    assert_known_chains(&host.script());
    assert!(host.script().iter().flat_map(|it| &it.frames).any(|it| it.line.is_some()));
}

#[test]
fn vmlinux_and_an_out_of_tree_module_give_kernel_frames_files_and_lines() {
    let board = guest(Spec::a15().icount());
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
#[ignore = "soak: it takes long"]
fn a_kernel_module_that_comes_or_is_replaced_has_its_own_names_or_none() {
    let board = guest(Spec::a15().icount());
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
#[ignore = "soak: it takes long"]
fn kernel_code_is_listed_once_vmlinux_is_given() {
    let (vmlinux, board) = (Build::Patched.vmlinux().unwrap(), guest(Spec::a15().icount()));
    let host = Host::on(&board);
    let copy = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=200"];
    host.run(&[&["record", "root@board", "--"], &copy[..]].concat()).success();
    let answer = annotate_hottest(&host, &["-k", vmlinux.to_str().unwrap()]);
    let text = answer["instructions"][0]["text"].as_str().unwrap();
    assert!(answer["module"] == "[kernel]" && !text.starts_with('.'), "{answer}");
    let name = answer["function"].as_str().unwrap();
    host.run(&["annotate", name, "--asm"]).exits(1).says("vmlinux is not on this machine");
}
