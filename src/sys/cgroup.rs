//! The memory limit of the process's control group, in cgroup v1 or v2.

use std::fs;
use std::path::Path;

/// Version 1 reports no limit as `i64::MAX`, rounded down to a page.
const MIN_UNLIMITED_BYTES: usize = 1 << 62;

/// The lowest limit of this process's group and its ancestors, if there is one.
pub fn read_memory_limit_bytes() -> Option<usize> {
    find_lowest_limit(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// A container may have its own group mounted as the root, so directories that do not exist are skipped.
fn find_lowest_limit(membership: &str, mount_point: &Path) -> Option<usize> {
    let mut limits = Vec::new();
    for line in membership.lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        // Each file's name, and the prefix of its line with a limit.
        let sources: &[(&str, &str)] = match controllers {
            "" => &[("memory.max", "")],
            _ if controllers.split(',').any(|controller| controller == "memory") => {
                // The second includes the ancestors that a container cannot see.
                &[("memory.limit_in_bytes", ""), ("memory.stat", "hierarchical_memory_limit ")]
            }
            _ => continue,
        };
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            let directory = mount_point.join(controllers).join(ancestor);
            limits.extend(sources.iter().filter_map(|(file_name, prefix)| {
                let text = fs::read_to_string(directory.join(file_name)).ok()?;
                text.lines().find_map(|line| line.strip_prefix(prefix))?.parse::<usize>().ok()
            }));
        }
    }
    limits.into_iter().min().filter(|&bytes| bytes < MIN_UNLIMITED_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lowest_limit_is_found_in_both_versions() {
        const HYBRID: &str = "5:cpu,cpuacct:/other\n4:memory:/a/b\n0::/\n";
        const UNLIMITED: &str = "9223372036854771712\n";
        for (membership, files, expected) in [
            ("0::/a/b\n", &[("a/b/memory.max", "max\n"), ("a/memory.max", "4096\n")][..], Some(4096)),
            ("0::/a\n", &[("a/memory.max", "max\n")], None),
            (
                HYBRID,
                &[
                    ("memory/a/b/memory.limit_in_bytes", "8192\n"),
                    ("memory/memory.limit_in_bytes", UNLIMITED),
                ],
                Some(8192),
            ),
            (HYBRID, &[("memory/memory.limit_in_bytes", "8192\n")], Some(8192)),
            (HYBRID, &[("memory/memory.stat", "cache 1\nhierarchical_memory_limit 4096\n")], Some(4096)),
            (
                HYBRID,
                &[
                    ("memory/a/b/memory.limit_in_bytes", UNLIMITED),
                    ("memory/other/memory.limit_in_bytes", "1\n"),
                ],
                None,
            ),
        ] {
            let mount_point = tempfile::tempdir().unwrap();
            for (name, text) in files {
                let path = mount_point.path().join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
            assert_eq!(find_lowest_limit(membership, mount_point.path()), expected, "{files:?}");
        }
    }
}
