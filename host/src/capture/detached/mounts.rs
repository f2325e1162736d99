//! What is mounted on a board, and where something is meant to be.

use std::path::Path;

/// Cards and sticks are mounted below these.
const MEDIA: [&str; 3] = ["/mnt", "/media", "/run/media"];

pub struct Mount {
    pub point: String,
    /// As `MAJOR:MINOR`.
    device: String,
    kind: String,
    source: String,
}

impl Mount {
    pub fn is_ram_disk(&self) -> bool {
        self.device.starts_with("1:") || self.source.starts_with("/dev/zram")
    }
}

pub struct Mounts {
    mounted: Vec<Mount>,
    /// The mount points in `/etc/fstab`.
    planned: Vec<String>,
}

/// Both files spell these characters in octal.
fn unescaped(word: &str) -> String {
    let spellings = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    spellings.iter().fold(word.into(), |word, (from, to)| word.replace(from, to))
}

/// The mount points that the text of an fstab names.
pub fn points_in(fstab: &str) -> Vec<String> {
    let lines = fstab.lines().filter(|line| !line.trim_start().starts_with('#'));
    let points = lines.filter_map(|line| line.split_whitespace().nth(1));
    points.filter(|point| point.starts_with('/')).map(unescaped).collect()
}

impl Mounts {
    pub fn new(mountinfo: &str, planned: Vec<String>) -> Self {
        let mount = |line: &str| {
            let (head, tail) = line.split_once(" - ")?;
            let (mut head, mut tail) = (head.split(' '), tail.split(' '));
            let (device, point) = (head.nth(2)?.into(), unescaped(head.nth(1)?));
            Some(Mount { device, point, kind: tail.next()?.into(), source: tail.next()?.into() })
        };
        Self { mounted: mountinfo.lines().filter_map(mount).collect(), planned }
    }

    /// The last and deepest above `path`, which has no links.
    pub fn of(&self, path: &str) -> Option<&Mount> {
        let above = self.mounted.iter().filter(|it| Path::new(path).starts_with(&it.point));
        above.filter(|it| it.kind != "autofs").max_by_key(|it| it.point.len())
    }

    pub fn is_on_the_root(&self, path: &str) -> bool {
        self.of(path).map(|it| &it.device) == self.of("/").map(|it| &it.device)
    }

    /// The folder above `path` where a file system is missing, if one is.
    pub fn missing_for(&self, path: &str, is_in_ram: bool) -> Option<String> {
        let (path, point) = (Path::new(path), Path::new(self.of(path).map_or("/", |it| &it.point)));
        let lies_between = |it: &&str| path.starts_with(it) && !point.starts_with(it);
        let automounts = self.mounted.iter().filter(|it| it.kind == "autofs").map(|it| &it.point);
        let named = self.planned.iter().chain(automounts).map(String::as_str).find(lies_between);
        // Some systems keep `/media` itself in RAM, only to make mount points in it.
        let is_bare =
            |it: &&str| lies_between(it) || is_in_ram && *it != "/mnt" && point == Path::new(it);
        named.map(String::from).or_else(|| {
            let depth = Path::new(MEDIA.into_iter().find(is_bare)?).components().count();
            let below = std::path::PathBuf::from_iter(path.components().take(depth + 1));
            Some(below.display().to_string())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTINFO: &str = r"1 1 1:0 / / rw - ext2 /dev/root rw
2 1 179:1 / /mnt/my\040card rw shared:1 - vfat /dev/mmcblk0p1 rw
3 1 0:20 / /media rw - tmpfs tmpfs rw
4 3 8:1 / /media/stick rw - ext4 /dev/sda1 rw
5 1 0:21 / /net rw - autofs systemd-1 rw
6 1 1:0 /var/lib /srv rw - ext2 /dev/root rw
damaged";

    fn mounts() -> Mounts {
        let fstab = "# /dev/a /opt ext4\n/dev/b /data/ ext4\n/dev/c none swap\n/dev/root / ext2";
        Mounts::new(MOUNTINFO, points_in(fstab))
    }

    #[test]
    fn a_mount_point_with_nothing_on_it_is_named() {
        for (path, missing) in [
            ("/mnt/card/x", Some("/mnt/card")),
            ("/mnt", Some("/mnt")),
            ("/media/card/x", Some("/media/card")),
            ("/data/x", Some("/data/")),
            ("/net/x", Some("/net")),
            ("/mnt/my card/x", None),
            ("/media/stick", None),
            ("/database", None),
            ("/opt/x", None),
        ] {
            assert_eq!(mounts().missing_for(path, true).as_deref(), missing, "{path}");
        }
    }

    #[test]
    fn a_ram_disk_is_known_through_a_bind_mount() {
        let mounts = mounts();
        assert!(mounts.is_on_the_root("/srv/x") && mounts.of("/srv/x").unwrap().is_ram_disk());
        assert!(!mounts.is_on_the_root("/media/stick/x"));
    }
}
