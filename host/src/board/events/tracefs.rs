//! The board's tracepoints.

use anyhow::{Result, bail};
use stackwire_profile::Format;
use stackwire_profile::glob::glob;
use stackwire_protocol::attr::kind;
use stackwire_protocol::message::TRACING;

use crate::board::Device;
use crate::board::refusal::errno::{EACCES, EPERM};
use crate::board::spec::Spec;

pub struct Tracefs<'a> {
    device: &'a Device,
    groups: Vec<String>,
}

impl<'a> Tracefs<'a> {
    /// The inner error says why the board has none to offer, and what to do.
    pub fn try_open(device: &'a Device) -> Result<Result<Self, &'static str>> {
        Ok(match device.agent.list(&format!("{TRACING}/events"))? {
            Ok(groups) => Ok(Self { device, groups }),
            Err(failure) if matches!(failure.errno, EACCES | EPERM) && !device.basics.is_root => {
                Err("only root may read this board's tracepoints. Add --sudo, or log in as root.")
            }
            Err(_) => {
                Err("this board's kernel has no tracepoints. Rebuild it with CONFIG_FTRACE=y, \
                           CONFIG_ENABLE_DEFAULT_TRACERS=y and CONFIG_DEBUG_FS=y.")
            }
        })
    }

    pub fn open(device: &'a Device) -> Result<Self> {
        Self::try_open(device)?.map_err(anyhow::Error::msg)
    }

    pub fn has_group(&self, group: &str) -> bool {
        self.groups.iter().any(|known| known == group)
    }

    /// Every tracepoint, as `group:name`.
    pub fn names(&self) -> Result<Vec<String>> {
        let text =
            self.device.agent.text(&format!("{TRACING}/available_events"))?.unwrap_or_default();
        let mut names: Vec<_> = text.lines().map(String::from).collect();
        names.sort();
        Ok(names)
    }

    /// Those of `names`, each `group:name`, that the board has.
    pub fn those_of(&self, names: &[String]) -> Result<Vec<Spec>> {
        let paths = names
            .iter()
            .map(|name| format!("{TRACING}/events/{}/format", name.replacen(':', "/", 1)));
        let specs =
            names.iter().zip(self.device.agent.read_each(paths)?).filter_map(|(name, text)| {
                let format = Format::from(String::from_utf8_lossy(&text?).into_owned());
                Some(Spec {
                    format: Some(format.clone()),
                    ..Spec::new(name, kind::TRACEPOINT, format.id()?)
                })
            });
        Ok(specs.collect())
    }

    /// At least one, or an error that suggests the nearest.
    pub fn matching(&self, group: &str, event: &str) -> Result<Vec<Spec>> {
        let whole = format!("{group}:{event}");
        let names = match whole.contains(['*', '?']) {
            true => self.names()?.into_iter().filter(|name| glob(&whole, name)).collect(),
            false => vec![whole.clone()],
        };
        let specs = self.those_of(&names)?;
        if !specs.is_empty() {
            return Ok(specs);
        }
        if group == "syscalls" && !self.has_group(group) {
            bail!(
                "this board's kernel has no `syscalls:` events. Use `raw_syscalls:*`, or rebuild it with CONFIG_FTRACE_SYSCALLS=y."
            );
        }
        if let Some(advice) = super::foreign::of_group(group).filter(|_| !self.has_group(group)) {
            bail!(advice);
        }
        Err(super::unknown(self.device, &whole, self.names()?))
    }
}
