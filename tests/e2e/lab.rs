//! The guests are what the other tests take them for.

use crate::harness::*;

#[test]
#[ignore = "soak: it checks the lab, and not the product"]
fn the_aarch64_guest_has_two_cores_and_runs_32_bit_programs() {
    let board = guest(Spec::aarch64());
    assert_eq!(board.run("uname -m; nproc"), "aarch64\n2\n");
    let chain = Workload::new("chain.c").named("chain32");
    let chain = board.push(&chain.build(Arch::Arm).unwrap()).unwrap();
    assert_eq!(board.run(&format!("{chain} 0 && echo ran")), "ran\n");
}

#[test]
#[ignore = "soak: it checks the lab, and not the product"]
fn sudo_takes_the_right_password_only_and_openssh_answers() {
    let board = guest(Spec::aarch64());
    let ssh = |host: &str, script: &str| {
        let line = format!("{} {host} '{script}'", board.ssh_command());
        std::process::Command::new("sh").args(["-c", &line]).read()
    };
    let sudo = |password| ssh("user@board", &format!("echo {password} | sudo -S id -u"));
    assert_eq!(sudo(USER_PASSWORD).unwrap(), "0\n");
    assert!(sudo("wrong").is_err());
    let openssh = format!("trusted@{}", board.start_openssh().unwrap());
    assert_eq!(ssh(&openssh, "id -u; sudo -n id -u").unwrap(), "1001\n0\n");
}
