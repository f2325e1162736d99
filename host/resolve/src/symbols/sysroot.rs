//! Paths in a copy of the board's root file system.

use std::path::{Component, Path, PathBuf};

const MAX_LINKS: u32 = 40;

/// Where `path` lies under `root`. Links and `..` work as they would on the board, and so never
/// lead to the host's own files.
pub fn resolve(root: &Path, path: &Path) -> Option<PathBuf> {
    let mut inside = PathBuf::new();
    follow(root, path, &mut inside, &mut 0)?;
    Some(root.join(inside))
}

fn follow(root: &Path, path: &Path, inside: &mut PathBuf, links: &mut u32) -> Option<()> {
    for component in path.components() {
        match component {
            Component::RootDir => inside.clear(),
            Component::ParentDir => drop(inside.pop()),
            Component::Normal(name) => match root.join(&inside).join(name).read_link() {
                Ok(_) if *links == MAX_LINKS => return None,
                Ok(target) => {
                    *links += 1;
                    follow(root, &target, inside, links)?;
                }
                Err(_) => inside.push(name),
            },
            _ => {}
        }
    }
    Some(())
}

/// `path`, and its twin on a system that has or has not merged `/lib` and `/bin` into `/usr`.
pub fn spellings(path: &str) -> [PathBuf; 2] {
    let twin = path.strip_prefix("/usr").map_or_else(|| format!("/usr{path}"), String::from);
    [path.into(), twin.into()]
}

pub fn by_build_id(id: &str) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(2)?;
    Some(format!("/usr/lib/debug/.build-id/{first}/{rest}.debug").into())
}

/// Where Yocto, Buildroot, Debian and GDB keep the debug file called `link` of the binary at `path`.
pub fn debug_paths(path: &Path, link: &str) -> Vec<PathBuf> {
    let folder = path.parent().unwrap_or(path);
    let mirrored = Path::new("/usr/lib/debug").join(folder.strip_prefix("/").unwrap_or(folder));
    [folder.join(".debug"), folder.into(), mirrored].map(|folder| folder.join(link)).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_and_dots_stay_inside_the_root() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        symlink("/usr/lib", root.join("lib")).unwrap();
        symlink("loop", root.join("loop")).unwrap();
        assert_eq!(resolve(root, Path::new("/lib/libc.so")), Some(root.join("usr/lib/libc.so")));
        assert_eq!(resolve(root, Path::new("/../../bin/sh")), Some(root.join("bin/sh")));
        assert_eq!(resolve(root, Path::new("/loop")), None);
    }
}
