//! A real kernel with cgroup v2, under qemu's software emulation.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::asset;
use crate::{Launch, scratch_dir, wait_within};

const SET_UP: &str = "#!/bin/busybox sh
/bin/busybox mkdir -p /proc /sys /dev /tmp
/bin/busybox --install -s /bin
export PATH=/bin LOCKSTEP_CGROUP_ROOT=/sys/fs/cgroup
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
echo +cpu +cpuset +memory >/sys/fs/cgroup/cgroup.subtree_control
ip link set lo up
";

/// Copies the programs among its arguments, with their libraries, to the same paths under `root`, and packs that.
const PACK: &str = r#"set -eu
install -D "$0" root/bin/busybox
for file in "$@" $(ldd "$@" | grep '^[[:space:]]' | grep -o '/[^ ]*' | sort -u); do install -D "$file" "root$file"; done
cd root && find . | "$0" cpio -o -H newc >../initramfs"#;

/// Boots a machine that has only busybox and `programs`, and runs a shell command there as root. Returns the
/// console's output: as an error unless the command succeeded.
pub fn run_on_cgroup_v2(programs: &[&Path], command: &str) -> Result<String, String> {
    let home = scratch_dir();
    let init = home.path().join("root/init");
    fs::create_dir(home.path().join("root"))
        .and_then(|()| fs::write(&init, format!("{SET_UP}{command}\necho \"exit status $?.\"\nreboot -f\n")))
        .and_then(|()| fs::set_permissions(&init, fs::Permissions::from_mode(0o755)))
        .expect("write the machine's init");
    let mut pack = Command::new("sh");
    let packed =
        pack.args(["-c", PACK]).arg(asset("busybox/bin/busybox")).args(programs).current_dir(&home).output();
    assert!(packed.as_ref().is_ok_and(|output| output.status.success()), "pack the initramfs: {packed:?}");

    let qemu = Launch::new(asset("qemu/bin/qemu-system-x86_64"))
        // One thread for both CPUs keeps their clocks together on a busy host.
        .args(["-accel", "tcg,thread=single", "-smp", "2", "-m", "2G", "-nodefaults", "-no-user-config"])
        .args(["-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot"])
        .args(["-append", "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off"])
        .args([Path::new("-kernel"), &asset("kernel/vmlinuz")])
        .args([Path::new("-initrd"), &home.path().join("initramfs")])
        .start();
    wait_within(Duration::from_secs(600), "the machine to halt", || {
        qemu.exit_status().ok_or_else(|| qemu.log())
    });
    let console = qemu.log();
    if console.contains("exit status 0.") { Ok(console) } else { Err(console) }
}
