//! Lua's pattern matching. Lua's own matcher can overflow the stack, and its backtracking cannot be interrupted.

use crate::script::ffi::{LuaStack, NativeCall, StackValue};
use crate::script::truncate_at_nul;

const MAX_CAPTURES: usize = 32;
const MAX_DEPTH: usize = 1000;

#[derive(Clone, Copy)]
pub enum Capture {
    Open(usize),
    Closed(usize, usize),
    /// The position capture `()`.
    Position(usize),
}

pub struct Matcher<'a> {
    call: &'a NativeCall,
    subject: &'a [u8],
    pattern: &'a [u8],
    captures: [Capture; MAX_CAPTURES],
    capture_count: usize,
}

/// Whether `byte` is in the character class of `%` followed by `letter`.
#[inline]
fn is_in_class(byte: u8, letter: u8) -> bool {
    let is_member = match letter.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | 9..=13),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return byte == letter,
    };
    is_member == letter.is_ascii_lowercase()
}

fn is_in_set(byte: u8, mut set: &[u8]) -> bool {
    loop {
        let is_member;
        (is_member, set) = match set {
            [] => return false,
            [b'%', letter, rest @ ..] => (is_in_class(byte, *letter), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [literal, rest @ ..] => (byte == *literal, rest),
        };
        if is_member {
            return true;
        }
    }
}

/// `item` is a pattern item that matches a single byte.
#[inline]
fn matches_item(item: &[u8], byte: u8) -> bool {
    match item {
        [b'.'] => true,
        [b'%', letter] => is_in_class(byte, *letter),
        [b'[', b'^', set @ .., _] => !is_in_set(byte, set),
        [b'[', set @ .., _] => is_in_set(byte, set),
        _ => item[0] == byte,
    }
}

impl<'a> Matcher<'a> {
    pub fn new(call: &'a NativeCall, subject: &'a [u8], pattern: &'a [u8]) -> Self {
        let captures = [Capture::Open(0); MAX_CAPTURES];
        Self { call, subject, pattern: truncate_at_nul(pattern), captures, capture_count: 0 }
    }

    /// The start and end of the first match at or after `start_offset`, or exactly at it if `is_anchored`.
    pub fn find_match(&mut self, start_offset: usize, is_anchored: bool) -> Option<(usize, usize)> {
        let last = if is_anchored { start_offset.min(self.subject.len()) } else { self.subject.len() };
        // A match can start only where the subject has the pattern's leading literal, if there is one.
        let leading_literal = match self.pattern {
            [b'(' | b')' | b'%' | b'[' | b'.' | b'$', ..] | [_, b'*' | b'?' | b'-', ..] | [] => None,
            [literal, ..] => Some(literal),
        };
        (start_offset..last + 1).find_map(|start| {
            if leading_literal.is_some_and(|literal| self.subject.get(start) != Some(literal)) {
                return None;
            }
            self.capture_count = 0;
            Some((start, self.match_pattern(start, self.pattern, 0)?))
        })
    }

    /// A capture of the latest match. If the pattern has no captures, capture 0 is `match_range`.
    pub fn get_capture(&self, index: usize, match_range: (usize, usize)) -> StackValue<'a> {
        match self.captures[..self.capture_count].get(index) {
            Some(&Capture::Closed(start, end)) => StackValue::Text(&self.subject[start..end]),
            Some(&Capture::Position(offset)) => StackValue::Number((offset + 1) as f64),
            Some(Capture::Open(_)) => self.call.raise_error("unfinished capture"),
            None if index == 0 => StackValue::Text(&self.subject[match_range.0..match_range.1]),
            None => self.call.raise_error("invalid capture index"),
        }
    }

    /// Returns the number of values pushed.
    pub fn push_captures(
        &self,
        stack: &mut LuaStack,
        match_range: (usize, usize),
        min_count: usize,
    ) -> usize {
        let count = self.capture_count.max(min_count);
        for index in 0..count {
            stack.reserve_space();
            stack.push(self.get_capture(index, match_range));
        }
        count
    }

    /// Splits off the first item.
    #[inline]
    fn split_first_item(&self, pattern: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let len = match pattern {
            [b'%'] => self.call.raise_error("malformed pattern (ends with '%')"),
            [b'%', ..] => 2,
            [b'[', rest @ ..] => {
                // The first member may be a closing bracket.
                let mut offset = 1 + usize::from(rest.starts_with(b"^"));
                loop {
                    self.call.ensure(offset < pattern.len(), "malformed pattern (missing ']')");
                    offset += if pattern[offset] == b'%' { 2 } else { 1 };
                    if pattern.get(offset) == Some(&b']') {
                        break offset + 1;
                    }
                }
            }
            _ => 1,
        };
        pattern.split_at(len)
    }

    #[inline]
    fn matches_at(&self, item: &[u8], offset: usize) -> bool {
        self.call.charge_steps(item.len());
        self.subject.get(offset).is_some_and(|&byte| matches_item(item, byte))
    }

    /// Matches `pattern` at `offset`, and returns the end of the match.
    fn match_pattern(&mut self, mut offset: usize, mut pattern: &'a [u8], depth: usize) -> Option<usize> {
        self.call.ensure(depth < MAX_DEPTH, "pattern too complex");
        let depth = depth + 1;
        loop {
            self.call.charge_steps(1);
            (offset, pattern) = match pattern {
                [] => return Some(offset),
                [b'$'] => return (offset == self.subject.len()).then_some(offset),
                [b'(', b')', rest @ ..] => {
                    return self.begin_capture(Capture::Position(offset), offset, rest, depth);
                }
                [b'(', rest @ ..] => return self.begin_capture(Capture::Open(offset), offset, rest, depth),
                [b')', rest @ ..] => return self.end_capture(offset, rest, depth),
                [b'%', b'b', open, close, rest @ ..] => (self.match_balanced(offset, *open, *close)?, rest),
                [b'%', b'b', ..] => self.call.raise_error("unbalanced pattern"),
                [b'%', b'f', rest @ ..] => (offset, self.match_frontier(offset, rest)?),
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.match_backreference(offset, *digit)?, rest),
                _ => match self.split_first_item(pattern) {
                    (item, [b'?', rest @ ..]) => {
                        if self.matches_at(item, offset)
                            && let Some(end) = self.match_pattern(offset + 1, rest, depth)
                        {
                            return Some(end);
                        }
                        (offset, rest)
                    }
                    (item, [sign @ (b'*' | b'+'), rest @ ..]) => {
                        let max_count =
                            (offset..).take_while(|&offset| self.matches_at(item, offset)).count();
                        let mut counts = (usize::from(*sign == b'+')..=max_count).rev();
                        return counts.find_map(|count| self.match_pattern(offset + count, rest, depth));
                    }
                    (item, [b'-', rest @ ..]) => match self.match_pattern(offset, rest, depth) {
                        None if self.matches_at(item, offset) => (offset + 1, pattern),
                        end => return end,
                    },
                    (item, rest) => self.matches_at(item, offset).then_some((offset + 1, rest))?,
                },
            };
        }
    }

    fn begin_capture(
        &mut self,
        capture: Capture,
        offset: usize,
        rest: &'a [u8],
        depth: usize,
    ) -> Option<usize> {
        self.call.ensure(self.capture_count < MAX_CAPTURES, "too many captures");
        self.captures[self.capture_count] = capture;
        self.capture_count += 1;
        let end = self.match_pattern(offset, rest, depth);
        self.capture_count -= usize::from(end.is_none());
        end
    }

    fn end_capture(&mut self, offset: usize, rest: &'a [u8], depth: usize) -> Option<usize> {
        let open = (0..self.capture_count).rev().find_map(|index| match self.captures[index] {
            Capture::Open(start) => Some((index, start)),
            _ => None,
        });
        let (index, start) = open.unwrap_or_else(|| self.call.raise_error("invalid pattern capture"));
        self.captures[index] = Capture::Closed(start, offset);
        let end = self.match_pattern(offset, rest, depth);
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        end
    }

    fn match_balanced(&self, offset: usize, open: u8, close: u8) -> Option<usize> {
        let mut level = 1;
        let len = self.subject[offset..].strip_prefix(&[open])?.iter().position(|&byte| {
            self.call.charge_steps(1);
            level += if byte == close { -1 } else { i64::from(byte == open) };
            level == 0
        })?;
        Some(offset + len + 2)
    }

    /// Returns the pattern after the set, if a run of the set's members begins at `offset`.
    fn match_frontier(&self, offset: usize, pattern: &'a [u8]) -> Option<&'a [u8]> {
        self.call.ensure(pattern.starts_with(b"["), "missing '[' after '%f' in pattern");
        let (set, rest) = self.split_first_item(pattern);
        self.call.charge_steps(set.len());
        let is_member = |offset: usize| matches_item(set, self.subject.get(offset).copied().unwrap_or(0));
        (!is_member(offset.wrapping_sub(1)) && is_member(offset)).then_some(rest)
    }

    fn match_backreference(&self, offset: usize, digit: u8) -> Option<usize> {
        match self.captures[..self.capture_count].get(usize::from(digit.wrapping_sub(b'1'))) {
            Some(&Capture::Closed(start, end)) => {
                self.call.charge_steps(end - start);
                self.subject[offset..].starts_with(&self.subject[start..end]).then_some(offset + end - start)
            }
            Some(Capture::Position(_)) => None,
            _ => self.call.raise_error("invalid capture index"),
        }
    }
}
