//! The packages.

use crate::harness::*;
use std::path::Path;

#[test]
fn the_deb_and_the_tarball_record_a_cortex_a9_and_bring_their_manuals() {
    let folder = tempfile::tempdir().unwrap();
    let built = Path::new(env!("CARGO_BIN_EXE_stackwire"));
    let packages = xtask::dist::package(built, folder.path()).unwrap();
    let board = guest(Spec::a15().icount());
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
