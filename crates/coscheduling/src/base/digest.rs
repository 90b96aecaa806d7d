//! A short, stable name for a list of texts.

use std::sync::Arc;

/// 64-bit FNV-1a. Commit marks store it, so it must never change.
pub(crate) fn digest<'a>(texts: impl Iterator<Item = &'a str>) -> Arc<str> {
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for byte in texts.flat_map(|text| text.bytes().chain([0])) {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    }
    format!("{hash:016x}").into()
}
