//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\x`.

/// Matching can take one step for each pattern byte and each key, so this limits a client's pattern.
const MAX_PATTERN_BYTES: usize = 1024;
/// After this many backtracking retries, the bit-parallel matcher is faster.
const MAX_RETRIES: usize = 256;

pub const PATTERN_TOO_LONG_MESSAGE: &str = "A pattern with wildcards may be at most 1024 bytes long";

pub fn is_within_length_limit(pattern: &[u8]) -> bool {
    pattern.len() <= MAX_PATTERN_BYTES || is_literal(pattern)
}

/// [`matches`] for `KEYS` and `SCAN`, where the pattern `*` also matches the empty key.
pub fn matches_key(pattern: &[u8], key: &[u8]) -> bool {
    pattern == b"*" || matches(pattern, key)
}

/// [`matches_key`] for many keys. The literal ends of the pattern reject most keys, and often decide the match alone.
#[derive(Clone, Copy)]
pub struct KeyPattern<'a> {
    prefix: &'a [u8],
    middle: &'a [u8],
    suffix: &'a [u8],
    matches_empty_key: bool,
}

impl<'a> KeyPattern<'a> {
    pub fn new(pattern: &'a [u8]) -> Self {
        let (prefix, rest) = pattern.split_at(pattern.iter().take_while(|byte| !is_special(byte)).count());
        // After a bracket or a backslash, the following bytes may be part of its item.
        let has_long_item = rest.iter().any(|byte| matches!(byte, b'[' | b'\\'));
        let suffix_len = rest.iter().rev().take_while(|byte| !has_long_item && !is_special(byte)).count();
        let (middle, suffix) = rest.split_at(rest.len() - suffix_len);
        Self { prefix, middle, suffix, matches_empty_key: matches_key(pattern, b"") }
    }

    #[inline(always)]
    pub fn matches_key(&self, key: &[u8]) -> bool {
        let middle_len = match key.len().checked_sub(self.prefix.len() + self.suffix.len()) {
            None => return false,
            Some(1..) if self.middle.is_empty() => return false,
            Some(_) if key.is_empty() => return self.matches_empty_key,
            Some(middle_len) => middle_len,
        };
        let (start, rest) = key.split_at(self.prefix.len());
        let (middle, end) = rest.split_at(middle_len);
        // A mismatch is usually in the first few bytes, where a call of `memcmp` would cost more than a loop.
        let are_equal = |left: &[u8], right: &[u8]| left.iter().zip(right).all(|(left, right)| left == right);
        are_equal(end, self.suffix)
            && are_equal(start, self.prefix)
            && (matches!(self.middle, [] | [b'*']) || match_with_backtracking(self.middle, middle))
    }
}

/// As in Redis, only the empty pattern matches the empty text.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    if text.is_empty() { pattern.is_empty() } else { match_with_backtracking(pattern, text) }
}

/// Backtracking returns only to the most recent `*`.
fn match_with_backtracking(mut pattern: &[u8], mut text: &[u8]) -> bool {
    let (mut retry, mut retry_count): (Option<(&[u8], &[u8])>, _) = (None, 0);
    loop {
        match (pattern, text) {
            ([b'*'], _) | ([], []) => return true,
            ([b'*', rest @ ..], _) => (pattern, retry) = (rest, Some((rest, text))),
            (_, []) => return false,
            (_, [byte, remaining_text @ ..]) => match (match_item(pattern, *byte), retry) {
                ((true, rest), _) => (pattern, text) = (rest, remaining_text),
                (_, Some((after_star, text))) if retry_count == MAX_RETRIES => {
                    return matches_after_star(after_star, text);
                }
                (_, Some((after_star, [_, remaining_text @ ..]))) => {
                    retry_count += 1;
                    (pattern, text, retry) = (after_star, remaining_text, Some((after_star, remaining_text)));
                }
                _ => return false,
            },
        }
    }
}

/// Matches in one pass over `text`. Bit `n` of the state is set if the first `n` items match the text read so far.
#[cold]
fn matches_after_star(mut pattern: &[u8], text: &[u8]) -> bool {
    // `items` has the pattern suffix at each single-byte item. `star_mask` has a bit for each state with a `*`.
    let (mut items, mut star_mask) = (Vec::new(), vec![0u64; pattern.len() / 64 + 1]);
    star_mask[0] = 1;
    while let [first, rest @ ..] = pattern {
        if *first == b'*' {
            star_mask[items.len() / 64] |= 1 << (items.len() % 64);
            pattern = rest;
        } else {
            items.push(pattern);
            pattern = match_item(pattern, 0).1;
        }
    }
    let (mut state, mut match_masks) = (vec![0u64; items.len() / 64 + 1], vec![None; 256]);
    state[0] = 1;
    for &byte in text {
        let match_masks = match_masks[usize::from(byte)].get_or_insert_with(|| {
            let bits = |items: &[&[u8]]| {
                items.iter().rfold(0, |bits, item| bits << 1 | u64::from(match_item(item, byte).0))
            };
            items.chunks(64).map(bits).chain([0]).collect::<Vec<_>>()
        });
        let mut carry = 0;
        for ((word, match_masks), star_mask) in state.iter_mut().zip(match_masks.iter()).zip(&star_mask) {
            let matched_bits = *word & match_masks;
            (*word, carry) = (*word & star_mask | matched_bits << 1 | carry, matched_bits >> 63);
        }
    }
    state[items.len() / 64] >> (items.len() % 64) & 1 == 1
}

/// Whether `pattern` matches only itself.
pub fn is_literal(pattern: &[u8]) -> bool {
    !pattern.iter().any(is_special)
}

fn is_special(byte: &u8) -> bool {
    matches!(byte, b'*' | b'?' | b'[' | b'\\')
}

/// Returns whether the first item of `pattern` matches `byte`, and the rest of the pattern.
#[inline]
fn match_item(pattern: &[u8], byte: u8) -> (bool, &[u8]) {
    match pattern {
        [] => (false, pattern),
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (found, rest) = find_in_class(class, byte);
            (!found, rest)
        }
        [b'[', class @ ..] => find_in_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    }
}

/// An unclosed class extends to the end of the pattern.
fn find_in_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (from, to, rest) = match class {
            [] => return (found, class),
            [b']', rest @ ..] => return (found, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        found |= (from.min(to)..=from.max(to)).contains(&&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_documented() {
        let cases = [
            ("h?llo", "hello", "hllo"),
            ("h*llo", "hllo", "hell"),
            ("*a*b", "xaxbab", "xaxba"),
            ("h[ae]llo", "hallo", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("[z-a]", "m", "A"),
            (r"a\*", "a*", "ab"),
            (r"[\]]", "]", "\\"),
            ("a[bc", "ac", "a["),
            ("a**", "a", ""),
        ];
        for (pattern, matching_text, other_text) in cases {
            assert!(matches(pattern.as_bytes(), matching_text.as_bytes()), "{pattern} {matching_text}");
            assert!(!matches(pattern.as_bytes(), other_text.as_bytes()), "{pattern} {other_text}");
        }
    }

    #[test]
    fn bit_parallel_matcher_agrees_with_backtracking() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut match_count = 0;
        for _ in 0..3000 {
            let items = ["a", "a", "?", "?", "[ab]", "[^b]", "\\a", "*"];
            let len = *rng.choice(&[0, 1, 5, 63, 64, 65, 130]).unwrap();
            let pattern: String = (0..len).map(|_| rng.choice(items).unwrap()).collect();
            let text: Vec<u8> = (0..rng.usize(1..200)).map(|_| b'a' + u8::from(rng.u8(..9) == 0)).collect();
            let expected = matches(format!("*{pattern}").as_bytes(), &text);
            assert_eq!(matches_after_star(pattern.as_bytes(), &text), expected, "{pattern}");
            match_count += usize::from(expected);
        }
        assert!((500..2500).contains(&match_count), "{match_count}");
    }

    #[test]
    fn key_pattern_agrees_with_matches_key() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut create_text = |alphabet: &[u8]| -> Vec<u8> {
            (0..rng.usize(..6)).map(|_| *rng.choice(alphabet).unwrap()).collect()
        };
        for _ in 0..200_000 {
            let (pattern, key) = (create_text(br"aaabb***?[]\"), create_text(b"aaabb]"));
            let expected = matches_key(&pattern, &key);
            assert_eq!(KeyPattern::new(&pattern).matches_key(&key), expected, "{pattern:?} {key:?}");
        }
    }

    #[test]
    fn long_text_is_matched_in_linear_time() {
        let (pattern, text) = (format!("*{}b*", "?".repeat(1000)), "a".repeat(1 << 20));
        assert!(!matches(pattern.as_bytes(), text.as_bytes()));
        assert!(matches(pattern.as_bytes(), (text + "ba").as_bytes()));
    }

    #[test]
    fn many_stars_cause_no_exponential_backtracking() {
        assert!(!matches(("a*".repeat(1000) + "b").as_bytes(), &[b'a'; 5000]));
    }
}
