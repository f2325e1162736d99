//! The kernel's log.

use anyhow::{Result, bail};
use stackwire_protocol::message::Source;

use super::{Instrument, Stage};
use crate::board::facts::Facts;
use crate::board::refusal::errno::{EACCES, EPERM};
use crate::plan::{Planned, Settings};

const NAME: &str = "log";
const FILE: &str = "/dev/kmsg";

pub struct Log;

impl Instrument for Log {
    fn is_wanted(&self, settings: &Settings) -> bool {
        settings.tracks.iter().any(|wish| wish.is(NAME))
    }

    fn track_name(&self) -> Option<&'static str> {
        Some(NAME)
    }

    fn survey(&self, stage: &mut Stage, facts: &mut Facts) -> Result<()> {
        let opened = stage.device.agent.read_part(Source::Path(FILE.into()), 0, 0)?;
        match opened {
            _ if facts.basics.version < (3, 5) => {
                bail!(
                    "the kernel's log can be followed only since Linux 3.5. Leave `{NAME}` out of --tracks."
                )
            }
            Err(failure) if matches!(failure.errno, EACCES | EPERM) => bail!(
                "this user may not read the kernel's log. Add --sudo, or have root run \
                 `sysctl kernel.dmesg_restrict=0` and `chmod a+r {FILE}`."
            ),
            Err(failure) => bail!(
                "cannot read the kernel's log in {FILE}: {failure}. It takes CONFIG_PRINTK, and \
                 `mknod {FILE} c 1 11`."
            ),
            Ok(_) => Ok(()),
        }
    }

    fn prepare(&self, stage: &mut Stage, _: &Facts, planned: &mut Planned) -> Result<()> {
        (planned.extras.log, planned.extras.log_from_boot) = (true, stage.settings.next_boot);
        Ok(())
    }
}
