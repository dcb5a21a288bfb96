//! The input is a pattern, a newline and a text. The matcher must agree with an exhaustive reference matcher.
#![no_main]

use ringside::glob::{is_literal, matches};

/// Splits `pattern` into stars and items that match one byte each.
fn split_items(mut pattern: &[u8]) -> Vec<&[u8]> {
    let mut items = Vec::new();
    while let Some(&first) = pattern.first() {
        let mut len = if first == b'\\' || pattern.starts_with(b"[^") { 2 } else { 1 };
        while first == b'[' && len < pattern.len() {
            match pattern[len..] {
                [b']', ..] => {
                    len += 1;
                    break;
                }
                [b'\\', _, ..] => len += 2,
                [_, b'-', _, ..] => len += 3,
                _ => len += 1,
            }
        }
        items.extend(pattern.split_off(..len.min(pattern.len())));
    }
    items
}

fn matches_reference(pattern: &[u8], text: &[u8]) -> bool {
    // Whether the items so far match each prefix of the text.
    let mut prefix_matches: Vec<bool> = (0..=text.len()).map(|len| len == 0).collect();
    for item in split_items(pattern) {
        if item == b"*" {
            (1..=text.len()).for_each(|len| prefix_matches[len] |= prefix_matches[len - 1]);
        } else {
            let next =
                text.iter().zip(&prefix_matches).map(|(&byte, &before)| before && matches(item, &[byte]));
            prefix_matches = [false].into_iter().chain(next).collect();
        }
    }
    prefix_matches[text.len()] && (pattern.is_empty() || !text.is_empty())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut parts = data[..data.len().min(600)].splitn(2, |&byte| byte == b'\n');
    let (pattern, text) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    assert_eq!(matches(pattern, text), matches_reference(pattern, text));
    assert!(!is_literal(pattern) || matches(pattern, text) == (pattern == text));
});

ringside_fuzz::mutator!(4, |rng, _| {
    // The matcher uses a different algorithm for a long text.
    let padding = vec![b'a'; rng.usize(..2) * 300];
    let mut generate_bytes =
        |bytes: &[u8]| Vec::from_iter((0..rng.u8(..12)).map(|_| *rng.choice(bytes).unwrap()));
    [generate_bytes(br"aab***?[]^-\"), vec![b'\n'], padding, generate_bytes(b"aaab]-")].concat()
});
