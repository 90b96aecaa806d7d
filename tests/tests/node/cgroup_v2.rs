//! koordlet's own tests of real cgroups, on a kernel that has version 2.

use std::path::Path;

use lockstep_tests::node::run_on_cgroup_v2;
use lockstep_tests::workspace_test;

node_tests! {
    the_cgroup_tests_pass_under_qemu => run_them();
}

fn run_them() {
    let tests = workspace_test("real_cgroups");
    // The tests start the koordlet that Cargo built beside their own folder.
    let koordlet = tests.parent().unwrap().with_file_name("koordlet");
    let command = format!("'{}' --ignored --test-threads=1 --color=never", tests.display());
    let console = run_on_cgroup_v2(&[&koordlet, &tests, Path::new("/usr/bin/unshare")], &command)
        .unwrap_or_else(|console| panic!("{console}"));
    assert!(console.contains("test result: ok.") && !console.contains(" 0 passed"), "{console}");
    println!("{console}");
}
