//! Programs of Debian 13, each with just the files that it needs, to run under `chroot` on a guest.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use stackwire_emulator::debian;

use super::{Guest, gnu_triple};
use crate::cache;
use crate::run::Run;

impl Guest {
    /// Installs `/usr/bin/PROGRAM` from `package`, and `data`: folders that it reads. Gives the
    /// start of a command that runs it, with the lab's scripts in `/w`.
    pub fn install_from_trixie(
        &self,
        package: &str,
        program: &str,
        data: &[&str],
    ) -> Result<String> {
        let arch = self.arch;
        let folder =
            cache().folder(&format!("roots/trixie-{package}-{}", arch.debian()), |folder| {
                let scratch = tempfile::tempdir()?;
                let root = scratch.path().join("root");
                debian::unpack_from("trixie", arch.debian(), &[package], &root)?;
                let mut files = BTreeSet::new();
                add_with_libraries(
                    &root,
                    gnu_triple(arch),
                    format!("usr/bin/{program}"),
                    &mut files,
                )?;
                let tar = |action| {
                    let mut tar = Command::new("tar");
                    tar.current_dir(&root).arg(action).arg(folder.join("files.tar"));
                    tar
                };
                tar("-chf").args(files).run()?;
                // Links among the data stay links, since some point to the root's /etc.
                tar("-rf").args(data).run()
            })?;
        let root = format!("/w/{package}");
        let triple = gnu_triple(arch);
        let unpack = format!(
            "mkdir -p {root}/tmp {root}/w && cd {root} && tar xm && ln -sfn usr/lib lib && ln -sf {triple}/$(cd usr/lib/{triple}; ls ld-linux*) usr/lib/"
        );
        self.command(&unpack).stdin(File::open(folder.join("files.tar"))?).run()?;
        Ok(format!("chroot {root} /usr/bin/{program}"))
    }
}

fn add_with_libraries(
    root: &Path,
    triple: &str,
    file: String,
    files: &mut BTreeSet<String>,
) -> Result<()> {
    if !root.join(&file).exists() || !files.insert(file.clone()) {
        return Ok(());
    }
    let headers =
        Command::new(format!("{triple}-objdump")).arg("-p").arg(root.join(file)).read()?;
    let mut needed = headers.lines().filter_map(|line| line.trim().strip_prefix("NEEDED"));
    needed.try_for_each(|name| {
        add_with_libraries(root, triple, format!("usr/lib/{triple}/{}", name.trim()), files)
    })
}
