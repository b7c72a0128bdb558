//! The memory limit of the container that this process runs in.

use std::fs::read_to_string;
use std::path::Path;

/// The least limit on the process's control group or one above it, if there is any.
pub(crate) fn memory_limit() -> Option<usize> {
    if !cfg!(all(target_os = "linux", not(miri))) {
        return None;
    }
    limit_of(&read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// `groups` has a line `number:controllers:path` for each hierarchy. Version 2's names no controller.
fn limit_of(groups: &str, mount: &Path) -> Option<usize> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (hierarchy, files): (_, &[_]) = match controllers {
            "" => ("", &["memory.max", "memory.high"]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (controllers, &["memory.limit_in_bytes"])
            }
            _ => return None,
        };
        // A container may have its own group mounted at the root, under a path that names the host's.
        let folders = Path::new(group.trim_start_matches('/')).ancestors();
        let files = folders
            .flat_map(|folder| files.iter().map(move |file| mount.join(hierarchy).join(folder).join(file)));
        files.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok()).min()
    };
    groups.lines().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use std::fs::{create_dir_all, write};

    use super::limit_of;

    #[test]
    fn the_least_limit_above_the_group_counts_in_both_versions() {
        let folder = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/memory.max", "3000\n"),
            ("pod/job/memory.max", "max\n"),
            ("pod/tight/memory.high", "2000\n"),
            ("memory/memory.limit_in_bytes", "1000\n"),
        ] {
            let file = folder.path().join(file);
            create_dir_all(file.parent().unwrap()).unwrap();
            write(file, text).unwrap();
        }
        let groups =
            ["0::/pod/job\n", "0::/pod/tight\n", "5:cpu:/pod\n4:memory:/docker/1f\n0::/\n", "0::/other\n"];
        assert_eq!(
            groups.map(|groups| limit_of(groups, folder.path())),
            [Some(3000), Some(2000), Some(1000), None]
        );
    }
}
