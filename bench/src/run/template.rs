//! Command templates, such as `SET {key} {value}`.
//!
//! Every number has a fixed width, so a template is encoded as RESP once, and rendering a request copies it
//! and overwrites a few digits. Only variable-size values split it into several segments.

use std::io::Write;
use std::ops::Range;

use anyhow::{Context, bail, ensure};

use super::decimal;

const KEY_PREFIX: &[u8] = b"key:";
const VALUE_BYTE: u8 = b'x';

/// The parameters of `{key}` and `{value}`.
#[derive(Clone, Copy)]
pub struct PlaceholderSettings {
    pub key_count: u64,
    pub key_bytes: usize,
    /// `None` if the size is chosen for each value.
    pub value_bytes: Option<usize>,
}

/// Digits that differ between requests. They hold a number in `min_number..min_number + count`.
struct NumberField {
    digits: Range<usize>,
    min_number: u64,
    count: u64,
}

/// A fixed-length part of a request.
#[derive(Default)]
struct Segment {
    bytes: Vec<u8>,
    fields: Vec<NumberField>,
}

pub struct Template {
    first_segment: Segment,
    /// Each follows a variable-size value.
    other_segments: Vec<Segment>,
}

impl Template {
    /// Splits `text` into arguments as a shell would.
    pub fn parse(text: &str, placeholders: PlaceholderSettings) -> anyhow::Result<Self> {
        let args = shlex::split(text).context("a quote is not closed")?;
        ensure!(!args.is_empty(), "the template is empty");
        let (mut first_segment, mut other_segments) = (Segment::default(), Vec::new());
        first_segment.push_text(format!("*{}\r\n", args.len()));
        let mut segment = &mut first_segment;
        for arg in &args {
            if arg == "{value}" && placeholders.value_bytes.is_none() {
                segment = other_segments.push_mut(Segment::default());
            } else {
                let argument = Segment::parse_argument(arg, placeholders)?;
                segment.push_text(format!("${}\r\n", argument.bytes.len()));
                segment.append_segment(argument);
            }
            segment.push_text("\r\n");
        }
        Ok(Self { first_segment, other_segments })
    }

    /// Returns the request length in bytes, if all requests have the same length.
    pub fn get_fixed_len(&self) -> Option<usize> {
        self.other_segments.is_empty().then_some(self.first_segment.bytes.len())
    }

    /// Appends one request. `choose_number(count)` returns a number below `count` for each placeholder.
    #[inline]
    pub fn render_request(
        &self,
        output: &mut Vec<u8>,
        mut choose_number: impl FnMut(u64) -> u64,
        mut choose_value_size: impl FnMut() -> usize,
    ) {
        self.first_segment.render_segment(output, &mut choose_number);
        for segment in &self.other_segments {
            let value_bytes = choose_value_size();
            write!(output, "${value_bytes}\r\n").expect("writing to memory");
            output.resize(output.len() + value_bytes, VALUE_BYTE);
            segment.render_segment(output, &mut choose_number);
        }
    }

    /// Overwrites the numbers in `request`, which this fixed-length template has rendered.
    #[inline]
    pub fn rewrite_numbers(&self, request: &mut [u8], choose_number: impl FnMut(u64) -> u64) {
        self.first_segment.write_fields(request, choose_number);
    }
}

impl Segment {
    #[inline(always)]
    fn render_segment(&self, output: &mut Vec<u8>, choose_number: impl FnMut(u64) -> u64) {
        let start = output.len();
        output.extend_from_slice(&self.bytes);
        self.write_fields(&mut output[start..], choose_number);
    }

    #[inline(always)]
    fn write_fields(&self, bytes: &mut [u8], mut choose_number: impl FnMut(u64) -> u64) {
        for field in &self.fields {
            decimal::write_padded(
                &mut bytes[field.digits.clone()],
                field.min_number + choose_number(field.count),
            );
        }
    }

    fn parse_argument(mut arg: &str, placeholders: PlaceholderSettings) -> anyhow::Result<Self> {
        let mut argument = Self::default();
        while let Some((literal, rest)) = arg.split_once('{') {
            argument.push_text(literal);
            if let Some(rest) = rest.strip_prefix('{') {
                argument.push_text("{");
                arg = rest;
            } else {
                let (name, rest) =
                    rest.split_once('}').context("a { is not closed; write {{ for a literal brace")?;
                argument.push_placeholder(name, placeholders)?;
                arg = rest;
            }
        }
        argument.push_text(arg);
        Ok(argument)
    }

    fn push_placeholder(&mut self, name: &str, placeholders: PlaceholderSettings) -> anyhow::Result<()> {
        match name {
            "value" => {
                let value_bytes =
                    placeholders.value_bytes.context("a {value} of varying size must be a whole argument")?;
                self.push_text(vec![VALUE_BYTE; value_bytes]);
            }
            "key" => {
                let PlaceholderSettings { key_count, key_bytes, .. } = placeholders;
                let spare_bytes = key_bytes
                    .checked_sub(decimal::count_digits(key_count - 1))
                    .with_context(|| format!("{key_count} keys do not fit in {key_bytes} bytes"))?;
                let prefix = &KEY_PREFIX[..spare_bytes.min(KEY_PREFIX.len())];
                self.push_text(prefix);
                self.push_field(key_bytes - prefix.len(), 0, key_count);
            }
            _ if let Some(digits) = name.strip_prefix("0x") => {
                self.push_text(
                    parse_hex(digits).with_context(|| format!("{{{name}}} is not valid hexadecimal"))?,
                );
            }
            _ => {
                let Some((first, last)) = name.split_once("..") else {
                    bail!("{{{name}}} is not {{key}}, {{value}} or a range such as {{0..999}}");
                };
                let (min_number, count) =
                    parse_range(first, last).with_context(|| format!("{{{name}}} is not a valid range"))?;
                self.push_field(first.len().max(last.len()), min_number, count);
            }
        }
        Ok(())
    }

    fn push_text(&mut self, text: impl AsRef<[u8]>) {
        self.bytes.extend_from_slice(text.as_ref());
    }

    fn push_field(&mut self, width: usize, min_number: u64, count: u64) {
        let end = self.bytes.len() + width;
        self.bytes.resize(end, b'0');
        // Exclude leading digit groups that are zero for every number, so that they are not rewritten.
        let width = width
            .min(decimal::count_digits(min_number + (count - 1)).next_multiple_of(decimal::GROUP_DIGITS));
        self.fields.push(NumberField { digits: end - width..end, min_number, count });
    }

    fn append_segment(&mut self, other: Self) {
        let offset = self.bytes.len();
        self.push_text(other.bytes);
        for field in other.fields {
            self.fields.push(NumberField {
                digits: offset + field.digits.start..offset + field.digits.end,
                ..field
            });
        }
    }
}

fn parse_hex(digits: &str) -> Option<Vec<u8>> {
    let parse_digit = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    let (pairs, []) = digits.as_bytes().as_chunks() else { return None };
    pairs.iter().map(|&[high, low]| Some(parse_digit(high)? << 4 | parse_digit(low)?)).collect()
}

/// Returns the minimum and the size of an inclusive range.
fn parse_range(first: &str, last: &str) -> Option<(u64, u64)> {
    let first = first.parse().ok()?;
    Some((first, last.parse::<u64>().ok()?.checked_sub(first)?.checked_add(1)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLACEHOLDERS: PlaceholderSettings =
        PlaceholderSettings { key_count: 1000, key_bytes: 16, value_bytes: Some(3) };

    /// Renders every placeholder at its maximum, and replaces each CRLF with a space.
    fn render_with_max_numbers(text: &str, placeholders: PlaceholderSettings) -> String {
        let mut output = Vec::new();
        Template::parse(text, placeholders).unwrap().render_request(&mut output, |count| count - 1, || 2);
        String::from_utf8(output).unwrap().replace("\r\n", " ")
    }

    #[test]
    fn keys_and_values_have_the_given_size() {
        assert_eq!(
            render_with_max_numbers("SET {key} {value}", PLACEHOLDERS),
            "*3 $3 SET $16 key:000000000999 $3 xxx "
        );
    }

    #[test]
    fn values_of_varying_size_are_whole_arguments() {
        let placeholders = PlaceholderSettings { value_bytes: None, ..PLACEHOLDERS };
        assert_eq!(render_with_max_numbers("{value} {0..7} {value}", placeholders), "*3 $2 xx $1 7 $2 xx ");
        assert!(Template::parse("a{value}", placeholders).is_err());
    }

    #[test]
    fn rewrite_numbers_overwrites_all_digits() {
        let (template, mut request) = (Template::parse("{0..9999999999}", PLACEHOLDERS).unwrap(), Vec::new());
        template.render_request(&mut request, |count| count - 1, || 0);
        template.rewrite_numbers(&mut request, |_| 5);
        assert_eq!(request, b"*1\r\n$10\r\n0000000005\r\n");
    }

    #[test]
    fn short_key_truncates_its_prefix() {
        assert_eq!(
            render_with_max_numbers("{key}", PlaceholderSettings { key_bytes: 5, ..PLACEHOLDERS }),
            "*1 $5 ke999 "
        );
        assert_eq!(
            render_with_max_numbers("{key}", PlaceholderSettings { key_bytes: 3, ..PLACEHOLDERS }),
            "*1 $3 999 "
        );
    }

    #[test]
    fn ranges_are_inclusive_and_padded_to_the_wider_bound() {
        assert_eq!(render_with_max_numbers("a{10..25}b{0000..7}c", PLACEHOLDERS), "*1 $9 a25b0007c ");
    }

    #[test]
    fn quotes_group_arguments_and_doubled_brace_is_literal() {
        assert_eq!(render_with_max_numbers("'a b' '' {{tag}", PLACEHOLDERS), "*3 $3 a b $0  $5 {tag} ");
    }

    #[test]
    fn hexadecimal_placeholder_gives_its_bytes() {
        assert_eq!(render_with_max_numbers("a{0x007B}b", PLACEHOLDERS), "*1 $4 a\0{b ");
    }

    #[test]
    fn each_placeholder_draws_its_own_number() {
        let mut output = b"before".to_vec();
        let mut numbers = [3, 4].into_iter();
        Template::parse("{0..9}{0..9}", PLACEHOLDERS).unwrap().render_request(
            &mut output,
            |_| numbers.next().unwrap(),
            || 0,
        );
        assert_eq!(output, b"before*1\r\n$2\r\n34\r\n");
    }

    #[test]
    fn invalid_template_reports_the_cause() {
        for (text, expected_message) in [
            ("", "empty"),
            ("GET 'a", "quote"),
            ("GET {key", "not closed"),
            ("GET {kye}", "{kye} is not"),
            ("GET {0x123}", "hexadecimal"),
            ("GET {0xzz}", "hexadecimal"),
            ("GET {9..1}", "valid range"),
            ("GET {a..b}", "valid range"),
            ("GET {0..18446744073709551615}", "valid range"),
            ("GET {key}", "1000 keys do not fit in 2 bytes"),
        ] {
            let error = Template::parse(text, PlaceholderSettings { key_bytes: 2, ..PLACEHOLDERS })
                .err()
                .unwrap()
                .to_string();
            assert!(error.contains(expected_message), "{text}: {error}");
        }
    }
}
