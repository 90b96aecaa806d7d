//! The order of names that have numbers in them.

use std::cmp::Ordering;

/// Orders a name by its parts between dashes, the shorter part first, so that numbers go by value: `w-2` comes before
/// `w-10`. An indexed Job's pods end in a random part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct NaturalOrder<'a>(pub &'a str);

impl Ord for NaturalOrder<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let (own, other) = (self.0.as_bytes(), other.0.as_bytes());
        // The first part that differs decides, and both have the same start of it.
        let alike = own.iter().zip(other).take_while(|(own, other)| own == other).count();
        let rest = |name: &[u8]| {
            let rest = &name[alike..];
            (rest.iter().take_while(|byte| **byte != b'-').count(), rest.first().copied())
        };
        rest(own).cmp(&rest(other))
    }
}

impl PartialOrd for NaturalOrder<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_compare_as_their_lists_of_parts_do() {
        assert!(NaturalOrder("w-2-zz") < NaturalOrder("w-10-aa"));
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut name =
            || String::from_iter((0..rng.usize(..6)).filter_map(|_| rng.choice(['-', '-', '+', '1', '2'])));
        let parts = |name: &str| Vec::from_iter(name.split('-').map(|part| (part.len(), part.to_owned())));
        for _ in 0..20_000 {
            let (one, other) = (name(), name());
            assert_eq!(
                NaturalOrder(&one).cmp(&NaturalOrder(&other)),
                parts(&one).cmp(&parts(&other)),
                "{one} {other}"
            );
        }
    }
}
