//! The board's accounts, and their processes.

use anyhow::{Context, Result};
use stackwire_protocol::extras::User;

use super::Device;

/// Also gives the variables that a login would set.
pub fn find(device: &Device, name: &str) -> Result<(User, Vec<String>)> {
    let [accounts, groups] = [device.agent.text("/etc/passwd")?, device.agent.text("/etc/group")?];
    let found = in_files(name, &accounts.unwrap_or_default(), &groups.unwrap_or_default());
    found.with_context(|| format!("the board's /etc/passwd has no user `{name}`"))
}

fn in_files(wanted: &str, accounts: &str, groups: &str) -> Option<(User, Vec<String>)> {
    let mut accounts = accounts.lines().map(|line| Vec::from_iter(line.split(':')));
    let account = accounts.find(|it| it.len() > 5 && (it[0] == wanted || it[2] == wanted));
    let Some(&[name, _, uid, gid, _, home, ..]) = account.as_deref() else {
        return wanted
            .parse()
            .ok()
            .map(|uid| (User { uid, gid: uid, groups: Vec::new() }, Vec::new()));
    };
    let joined = groups.lines().filter_map(|line| {
        let [_, _, gid, members] = Vec::from_iter(line.split(':'))[..] else { return None };
        gid.parse().ok().filter(|_| members.split(',').any(|member| member == name))
    });
    let (uid, gid) = (uid.parse().ok()?, gid.parse().ok()?);
    let user = User { uid, gid, groups: joined.chain([gid]).collect() };
    Some((user, vec![format!("HOME={home}"), format!("USER={name}"), format!("LOGNAME={name}")]))
}

/// All but the kernel's threads and our own.
pub fn processes_of(device: &Device, uid: u32) -> Result<Vec<u32>> {
    let names = device.agent.list("/proc")?.unwrap_or_default();
    let pids = Vec::from_iter(names.iter().filter_map(|name| name.parse::<u32>().ok()));
    let statuses = device.agent.read_each(pids.iter().map(|pid| format!("/proc/{pid}/status")))?;
    let is_theirs = |status: &[u8]| {
        let status = String::from_utf8_lossy(status);
        let value =
            |key| status.lines().find_map(|it| it.strip_prefix(key)?.split_whitespace().next());
        value("Uid:") == Some(&uid.to_string())
            && value("VmSize:").is_some()
            && value("Name:") != Some("stackwire-agent")
    };
    Ok(pids
        .into_iter()
        .zip(statuses)
        .filter(|it| it.1.as_deref().is_some_and(is_theirs))
        .map(|it| it.0)
        .collect())
}
