//! A module of the core imports only those that `lib.rs` lists before it.

use std::{collections::BTreeSet, fs, path::Path};

/// The first names of the paths that follow `crate::`, or a chain of `super::` that leads as far.
fn imports(source: &str, depth: usize) -> BTreeSet<String> {
    // Tests come last in a file, and may use anything.
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let code: String = code.lines().map(|line| line.split("//").next().unwrap_or_default()).collect();
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let first_name =
        |path: &str| path.trim().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut names = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        names.insert(first_name(rest));
        let mut nesting = 0;
        for (index, character) in rest.char_indices() {
            nesting += i32::from(character == '{') - i32::from(character == '}');
            if nesting == 0 {
                break;
            }
            if nesting == 1 && matches!(character, '{' | ',') {
                names.insert(first_name(&rest[index + 1..]));
            }
        }
    }
    names.remove("");
    names
}

fn check(path: &Path, depth: usize, allowed: &[&str]) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()) {
            check(&entry, depth + usize::from(!entry.ends_with("mod.rs")), allowed);
        }
    } else if !path.ends_with("tests.rs") {
        for name in imports(&fs::read_to_string(path).unwrap(), depth) {
            assert!(
                allowed.contains(&&*name),
                "{} imports crate::{name}, which is not above it",
                path.display()
            );
        }
    }
}

#[test]
fn imports_point_one_way() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = fs::read_to_string(src.join("lib.rs")).unwrap();
    let product = lib.split("#[cfg(test)]").next().unwrap();
    let layers: Vec<_> =
        product.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert!(layers.contains(&"scheduler"));
    for (index, layer) in layers.iter().enumerate() {
        let folder = src.join(layer);
        check(&if folder.is_dir() { folder } else { folder.with_extension("rs") }, 1, &layers[..=index]);
    }
}

#[test]
fn every_way_to_write_an_import_is_seen() {
    let source = "use crate::{a::{X, Y},\n b::Z};\nfn f() { crate::c::g(); super::super::d::h(); super::e() } // crate::f";
    assert_eq!(Vec::from_iter(imports(source, 2)), ["a", "b", "c", "d"]);
}
