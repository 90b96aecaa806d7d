//! A quantity is what long arithmetic on its digits gives, rounded up and capped.

use lockstep_apis::{
    quantity::{Quantity, QuantityError},
    resources,
};

/// The input is the text of a quantity.
pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let Some(exact) = Decimal::read(text) else {
        return assert_eq!(text.parse::<Quantity>(), Err(QuantityError::Malformed));
    };
    if text.starts_with('-') && !exact.digits.is_empty() {
        return assert_eq!(text.parse::<Quantity>(), Err(QuantityError::Negative));
    }
    let quantity: Quantity = text.parse().expect("a well-formed quantity");

    // Digits beyond the twentieth may round up once more, but never down.
    let slack = i64::from(text.bytes().filter(u8::is_ascii_digit).count() > 20);
    for (read, expected) in [(quantity.millis(), exact.ceiling(3)), (quantity.units(), exact.ceiling(0))] {
        assert!((expected..=expected.saturating_add(slack)).contains(&read), "{read} for {expected}");
    }
    assert!(quantity + quantity >= quantity);

    let shown = |name, amount| resources::display(name, amount).to_string().parse::<Quantity>().unwrap();
    assert_eq!(shown(resources::CPU, quantity.millis()).millis(), quantity.millis());
    assert_eq!(shown(resources::MEMORY, quantity.units()).units(), quantity.units());
}

/// `digits × 10^exponent`, with the least significant digit first and no leading zero.
struct Decimal {
    digits: Vec<u128>,
    exponent: i64,
}

impl Decimal {
    fn read(text: &str) -> Option<Self> {
        let text = text.strip_prefix(['+', '-']).unwrap_or(text);
        let suffix = text.trim_start_matches(|char: char| char.is_ascii_digit() || char == '.');
        let number = text.strip_suffix(suffix)?;
        if number.matches('.').count() > 1 || matches!(number, "" | ".") {
            return None;
        }
        let (factor, exponent) = match suffix.as_bytes() {
            [] => (1, 0),
            [letter, b'i'] => (1024u128 << (10 * "KMGTPE".find(char::from(*letter))?), 0),
            [letter] if *letter != b' ' => (1, 3 * "num kMGTPE".find(char::from(*letter))? as i64 - 9),
            // The exponent wraps around at 32 bits, as in Kubernetes.
            [b'e' | b'E', ..] => {
                let written = i128::from(suffix[1..].parse::<i64>().ok()?);
                (1, (written + (1 << 31)).rem_euclid(1 << 32) as i64 - (1 << 31))
            }
            _ => return None,
        };

        let (mut digits, mut carry) = (Vec::new(), 0);
        for digit in number.bytes().rev().filter(u8::is_ascii_digit).chain([b'0'; 20]) {
            carry += u128::from(digit - b'0') * factor;
            digits.push(carry % 10);
            carry /= 10;
        }
        while digits.pop_if(|digit| *digit == 0).is_some() {}
        let decimals = number.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        Some(Self { digits, exponent: exponent - decimals as i64 })
    }

    /// The value times `10^shift`, rounded up and saturating.
    fn ceiling(&self, shift: i64) -> i64 {
        let (mut whole, mut has_fraction) = (0, false);
        for (digit, place) in self.digits.iter().zip(self.exponent + shift..) {
            match u32::try_from(place.min(20)) {
                Ok(place) => whole += digit * 10u128.pow(place),
                Err(_) => has_fraction |= *digit > 0,
            }
        }
        (whole + u128::from(has_fraction)).try_into().unwrap_or(i64::MAX)
    }
}
