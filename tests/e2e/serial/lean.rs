//! Lean stacks lose nothing that a walk needs, in Debian's programs too.

use crate::harness::*;

pub fn lean_gives_the_chains_of_raw(spec: Spec) {
    let board = guest(spec);
    let [plugins, chain] = ["plugins.c", "chain.c"].map(|file| board.install(&Workload::new(file)));
    let plugin = board
        .install(&Workload::new("plugin.c").flags("-shared -fPIC -DPLUGIN=lean").named("lean.so"));
    let script = format!(
        "{plugins} {plugin} lean {plugin} lean; {chain} 3; sqlite3 :memory: '.read /w/load.sql'; lua5.4 /w/load.lua"
    );
    let host = Host::on(&board);
    host.run(&["record", "root@board", "--stacks", "raw", "--", "sh", "-c", &script]).success();
    let raw = host.script();
    assert!(raw.iter().any(|sample| sample.has_chain(&["burn", "handler"])));
    assert!(raw.iter().any(|sample| sample.functions().contains(&"lean")));
    let changed = chains_that_lean_changes(&host);
    assert!(changed.len() * 1000 <= raw.len(), "{changed:#?}");
}

#[test]
#[ignore = "soak: it judges a random sample"]
fn lean_gives_the_chains_of_raw_on_arm() {
    lean_gives_the_chains_of_raw(Spec::zynq());
}

#[test]
#[ignore = "soak: it judges a random sample"]
fn lean_gives_the_chains_of_raw_with_pointer_authentication() {
    lean_gives_the_chains_of_raw(Spec::pauth());
}
