//! What cannot work is refused before any board is reached, with what to do instead.

use crate::harness::*;

#[test]
fn what_the_sampler_cannot_do_is_refused_before_any_board_is_reached() {
    for (flag, advice) in [
        ("-a", "give -p NAME"),
        ("--sched", "report --wall"),
        ("-ecycles", "Leave out -e"),
        ("-c1000", "Give -F"),
        ("--call-graph=fp", "--call-graph fp"),
    ] {
        Host::new()
            .typed(&format!("record local --sampler ptrace {flag} -- true"))
            .exits(2)
            .says(advice);
    }
}

#[test]
fn an_unreachable_host_is_one_clear_error() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let host = Host::new().env("STACKWIRE_SSH", "ssh -F /dev/null");
    host.typed(&format!("record ssh://root@{closed} -- true"))
        .exits(1)
        .says("cannot reach")
        .says("Connection refused");
    assert!(!host.path("stackwire.rec").exists());
}

#[test]
fn what_is_missing_is_named_before_anything_boots() {
    let host = Host::new();
    for file in ["image", "app"] {
        std::fs::write(host.path(file), [0; 4096]).unwrap();
    }
    let refused = |target: &str| host.typed(&format!("record {target} -- true"));
    refused("qemu:zynq-7000").exits(1).says("--kernel").says("multi_v7_defconfig");
    refused("qemu:zynq-7000 --kernel image").exits(1).says("--dtb");
    refused("qemu:imx6").exits(1).says("vexpress-a9");
    refused("qemu:virt-a15 --kernel nowhere").exits(1).says("nowhere");
    refused("qemu:virt-a15 --kernel image --rootfs app").exits(1).says("ext4");
    refused("local --kernel image").exits(1).says("qemu:");
    let without_qemu = Host::new().env("PATH", "/nowhere");
    let outcome = without_qemu.typed("record qemu:vexpress-a9 -- true");
    outcome.exits(1).says("apt-get install qemu-system-arm");
}
