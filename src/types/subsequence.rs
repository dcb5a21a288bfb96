//! The longest common subsequence of two strings.
//!
//! The dynamic-programming table has a length for each pair of prefixes. Along a row, the length increases by 0 or
//! 1, so a row is stored as one bit for each cell, and one addition computes a 64-bit word of the next row.

const WORD_BITS: usize = u64::BITS as usize;

/// A substring of both strings, with its start offset in each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    pub starts: [usize; 2],
    pub len: usize,
}

/// Returns the substrings that form a longest common subsequence, last first. Ties are resolved as in Redis.
pub fn find_longest_common_subsequence(left: &[u8], right: &[u8]) -> Vec<Match> {
    let (word_count, mut matches) = (right.len().div_ceil(WORD_BITS), Vec::<Match>::with_capacity(16));
    let bit_rows = compute_bit_rows(left, right, word_count);
    let (mut row, mut column) = (left.len(), right.len());
    while let Some((i, j)) = row.checked_sub(1).zip(column.checked_sub(1)) {
        if left[i] == right[j] {
            match matches.last_mut().filter(|last| last.starts == [row, column]) {
                Some(last) => *last = Match { starts: [i, j], len: last.len + 1 },
                None => matches.push(Match { starts: [i, j], len: 1 }),
            }
            (row, column) = (i, j);
        } else if bit_rows[i * word_count + j / WORD_BITS] >> (j % WORD_BITS) & 1 == 1 {
            column = j;
        } else {
            row = i;
        }
    }
    matches
}

/// Returns a row of `word_count` words for each byte of `left`. A set bit means that the length equals the previous
/// cell's.
fn compute_bit_rows(left: &[u8], right: &[u8], word_count: usize) -> Vec<u64> {
    // Each byte value in `left` has a bit mask of its offsets in `right`. All other values share the first mask.
    let (mut mask_numbers, mut mask_count) = ([0u16; 256], 1);
    for &byte in left {
        if mask_numbers[usize::from(byte)] == 0 {
            (mask_numbers[usize::from(byte)], mask_count) = (mask_count, mask_count + 1);
        }
    }
    let get_mask_offset = |byte: u8| usize::from(mask_numbers[usize::from(byte)]) * word_count;
    let mut match_masks = vec![0u64; usize::from(mask_count) * word_count];
    for (index, &byte) in right.iter().enumerate() {
        match_masks[get_mask_offset(byte) + index / WORD_BITS] |= 1 << (index % WORD_BITS);
    }
    let (mut rows, mut row) = (Vec::with_capacity(left.len() * word_count), vec![u64::MAX; word_count]);
    for &byte in left {
        let mut carry = false;
        for (row_word, matching) in row.iter_mut().zip(&match_masks[get_mask_offset(byte)..]) {
            let sum;
            (sum, carry) = row_word.carrying_add(*row_word & matching, carry);
            *row_word = sum | *row_word & !matching;
            rows.push(*row_word);
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_reference_length(left: &[u8], right: &[u8]) -> usize {
        let mut table = vec![vec![0; right.len() + 1]; left.len() + 1];
        for (i, j) in (0..left.len()).flat_map(|i| (0..right.len()).map(move |j| (i, j))) {
            table[i + 1][j + 1] =
                if left[i] == right[j] { table[i][j] + 1 } else { table[i][j + 1].max(table[i + 1][j]) };
        }
        table[left.len()][right.len()]
    }

    #[test]
    fn matches_form_a_longest_common_subsequence() {
        let mut rng = fastrand::Rng::with_seed(1);
        for alphabet in (1..40).cycle().take(300) {
            let texts =
                [(); 2].map(|()| (0..rng.usize(..200)).map(|_| rng.u8(..alphabet)).collect::<Vec<_>>());
            let matches = find_longest_common_subsequence(&texts[0], &texts[1]);
            let mut ends = [usize::MAX; 2];
            for &Match { starts: [left, right], len } in &matches {
                assert_eq!(texts[0][left..][..len], texts[1][right..][..len]);
                assert!(left + len <= ends[0] && right + len <= ends[1]);
                ends = [left, right];
            }
            assert_eq!(
                matches.iter().map(|found| found.len).sum::<usize>(),
                compute_reference_length(&texts[0], &texts[1])
            );
        }
    }
}
