//! A cpuset holds the CPUs that its text lists, prints as a text that means the same, and obeys the laws of sets.

use lockstep_apis::koordlet::CpuSet;

const CPUS: usize = 8192;

/// The input is two lists with a `;` between them.
pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let (first, second) = text.split_once(';').unwrap_or((text, ""));
    let (Some(a), Some(b)) = (read(first), read(second)) else { return };

    let (union, both) = (a.union(&b), a.intersection(&b));
    assert_eq!(union.len() + both.len(), a.len() + b.len());
    assert_eq!(a.without(&b).union(&both), a);
    assert_eq!(union.without(&b), a.without(&both));
    assert!(a.without(&union).is_empty());
}

fn read(text: &str) -> Option<CpuSet> {
    let set = text.parse::<CpuSet>().inspect_err(super::assert_presentable).ok()?;
    let mut listed = [false; CPUS];
    for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        listed[first.parse().unwrap()..=last.parse().unwrap()].fill(true);
    }
    assert!(set.iter().eq((0..CPUS).filter(|cpu| listed[*cpu])));

    let printed = set.to_string();
    assert!(printed.len() <= text.len(), "{printed} is not the shortest form");
    assert_eq!(printed.parse().as_ref(), Ok(&set));
    Some(set)
}
