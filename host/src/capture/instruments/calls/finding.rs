//! From the names and patterns that the user gave to functions in files on the board.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use stackwire_profile::names::file_name;
use stackwire_protocol::extras::Extra;
use stackwire_protocol::message::{Job, Source};
use stackwire_resolve::symbols::{Entry, Finder, Found};

use crate::board::{Device, script};
use crate::capture::JobArgs;
use crate::fetch;

pub struct Binary {
    /// Without links, as a process's mappings have it.
    pub path: String,
    pub found: Found,
}

pub struct Target {
    pub binary: Rc<Binary>,
    pub entry: Entry,
    /// As the user has spelt it. Its calls have the first.
    pub names: Vec<String>,
    /// It was not only matched by a pattern, so it is an error if it cannot be probed.
    pub is_named: bool,
}

/// The files that a job can run.
pub struct Files<'a> {
    pub device: &'a Device,
    pub args: &'a JobArgs,
    pub job: &'a Job,
    pub finder: &'a mut Finder,
    pub fetched: Vec<Rc<Binary>>,
    /// The job's program, and then its libraries, once they are needed.
    pub listed: Option<Vec<String>>,
}

/// `/PATH:FUNCTION` or `libNAME.so:FUNCTION`, as opposed to `Class::method`.
pub fn split(wanted: &str) -> (Option<&str>, &str) {
    match wanted.split_once(':') {
        Some((file, function))
            if file.contains('/') && !file.contains(' ') || file.contains(".so") =>
        {
            (Some(file), function)
        }
        _ => (None, wanted),
    }
}

impl Files<'_> {
    pub fn targets(&mut self, wanted: &[String]) -> Result<Vec<Target>> {
        let mut targets: Vec<Target> = Vec::new();
        for wanted in wanted {
            let known = targets.len();
            for new in self.find(wanted)? {
                let is_same = |it: &&mut Target| {
                    it.entry.address == new.entry.address && it.binary.path == new.binary.path
                };
                match targets[..known].iter_mut().find(is_same) {
                    Some(same) => {
                        same.names.extend(new.names);
                        same.is_named |= new.is_named;
                    }
                    None => targets.push(new),
                }
            }
        }
        Ok(targets)
    }

    /// Those of the first file that has any: the function with each of its clones, or all that a pattern matches.
    fn find(&mut self, wanted: &str) -> Result<Vec<Target>> {
        let (file, function) = split(wanted);
        let paths = match file {
            Some(path) if path.contains('/') => {
                vec![
                    self.locate(path)?
                        .with_context(|| format!("cannot read {path} on the board"))?,
                ]
            }
            Some(name) => {
                let own = self.list()?.into_iter().find(|path| file_name(path).starts_with(name));
                vec![own.with_context(|| {
                    format!("the job has no library `{name}`. Give its whole path.")
                })?]
            }
            None => self.list()?,
        };
        // A stripped function's name begins with its file's.
        let owner = function.split_once("+0x").map(|it| it.0).filter(|it| !it.contains('*'));
        for path in paths.iter().filter(|path| owner.is_none_or(|it| it == file_name(path))) {
            let binary = self.fetch(path)?;
            let (entries, is_named) = binary.found.functions_called(function, file_name(path));
            let names = BTreeSet::from_iter(entries.iter().map(|it| format!("`{}`", it.name)));
            ensure!(
                !is_named || names.len() <= 1,
                "{path} has several functions called `{function}`. Name one of them: {}",
                Vec::from_iter(names).join(", ")
            );
            let target = |entry: Entry| {
                let names = vec![if is_named { function.into() } else { entry.name.clone() }];
                Target { binary: binary.clone(), entry, names, is_named }
            };
            if !entries.is_empty() {
                return Ok(entries.into_iter().map(target).collect());
            }
        }
        let place = match &paths[..] {
            [] => "the job's program".into(),
            [only] => only.clone(),
            [program, ..] => format!("{program} or its libraries"),
        };
        bail!(
            "there is no function `{function}` in {place}. It may be inlined, or stripped: give its symbols \
             with --symbols.\nFor one in another file, such as a plugin that is loaded later, write /PATH:{function}."
        )
    }

    pub fn fetch(&mut self, path: &str) -> Result<Rc<Binary>> {
        if let Some(known) = self.fetched.iter().find(|it| it.path == path) {
            return Ok(known.clone());
        }
        let binary = Rc::new(Binary {
            path: path.into(),
            found: fetch::binary(self.device, self.finder, path)?,
        });
        self.fetched.push(binary.clone());
        Ok(binary)
    }

    pub fn locate(&self, path: &str) -> Result<Option<String>> {
        let cwd = self.args.cwd.as_ref().map(|folder| folder.as_bytes().to_vec().into());
        Ok(self
            .device
            .agent
            .path(Extra::Locate { program: path.as_bytes().to_vec().into(), cwd })?
            .ok())
    }

    pub fn list(&mut self) -> Result<Vec<String>> {
        let listed = self.listed.take().map_or_else(|| self.list_anew(), Ok)?;
        Ok(self.listed.insert(listed).clone())
    }

    fn list_anew(&mut self) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        for id in self.job.pids.iter().chain(&self.job.tids) {
            let maps = self.device.agent.text(&format!("/proc/{id}/maps"))?.unwrap_or_default();
            let code = maps
                .lines()
                .filter(|line| line.split(' ').nth(1).is_some_and(|it| it.contains('x')));
            for path in code.filter_map(|line| Some(line[line.find('/')?..].to_owned())) {
                let is_new = !paths.contains(&path) && !path.ends_with(" (deleted)");
                paths.extend(is_new.then_some(path));
            }
        }
        if let Some(program) = self.args.program(self.device)?.filter(|_| !self.args.names_tasks())
        {
            let head = self
                .device
                .agent
                .read_part(Source::Path(program.clone()), 0, 128)?
                .unwrap_or_default();
            let line = head.strip_prefix(b"#!").map(String::from_utf8_lossy).unwrap_or_default();
            let interpreter =
                line.split_whitespace().next().map(|it| self.locate(it)).transpose()?;
            let program = interpreter.flatten().unwrap_or(program);
            paths = [vec![program.clone()], self.libraries_of(&program)?].concat();
        }
        Ok(paths)
    }

    /// As its own loader lists them, which runs none of their code. The loader is among them.
    pub fn libraries_of(&mut self, program: &str) -> Result<Vec<String>> {
        let Some(loader) = self.fetch(program)?.found.loader() else { return Ok(Vec::new()) };
        let search = self.args.env.iter().filter(|it| it.starts_with("LD_")).map(String::as_str);
        let words = Vec::from_iter(search.chain([&*loader, "--list", program]));
        let (Ok(listing) | Err(listing)) = script::run(self.device, "env \"$@\"", &words)?;
        let named = listing
            .lines()
            .filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (0x")?.0));
        let mut paths = Vec::new();
        for path in named.chain([&*loader]) {
            paths.extend(self.locate(path)?.filter(|path| !paths.contains(path)));
        }
        Ok(paths)
    }
}
