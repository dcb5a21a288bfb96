//! The `struct` library: packs values into binary strings and unpacks them, with a format such as `>I2c0`.

use crate::script::ffi::{LuaBuffer, LuaStack, NativeCall, NativeFn, StackValue, TOP};
use crate::script::truncate_at_nul;

pub const LIBRARY: &[(&str, NativeFn)] =
    &[("pack", pack_fields), ("unpack", unpack_fields), ("size", compute_size)];

/// Only the low 8 bytes of a wider integer hold its value. The others are zero.
const MAX_INTEGER_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum FieldKind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// With a size of zero, the length is the value's when packing, and the preceding number when unpacking.
    Characters,
    Terminated,
}

struct Field {
    kind: FieldKind,
    size: usize,
    max_alignment: usize,
    is_big_endian: bool,
}

impl Field {
    /// The padding that precedes the field at `offset`. The masks give Redis's result for sizes such as 3.
    fn get_padding_len(&self, offset: usize) -> usize {
        let alignment =
            if self.kind == FieldKind::Characters { 1 } else { self.size.clamp(1, self.max_alignment) };
        (alignment - (offset & (alignment - 1))) & (alignment - 1)
    }

    fn write_bits(&self, bits: u64, record: &mut LuaBuffer) {
        let mut bytes = [0; MAX_INTEGER_BYTES];
        bytes[..8].copy_from_slice(&bits.to_le_bytes());
        if self.is_big_endian {
            bytes[..self.size].reverse();
        }
        record.write_bytes(&bytes[..self.size]);
    }

    fn read_bits(&self, bytes: &[u8]) -> u64 {
        let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        if self.is_big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
    }
}

/// The fields of the format in the first argument.
struct Format<'a> {
    call: &'a NativeCall,
    rest: &'a [u8],
    max_alignment: usize,
    is_big_endian: bool,
}

impl<'a> Format<'a> {
    fn new(call: &'a NativeCall) -> Self {
        Self { call, rest: truncate_at_nul(call.get_string_arg(1)), max_alignment: 1, is_big_endian: false }
    }

    fn read_count(&mut self, default: usize) -> usize {
        let digit_count = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let Some(digits @ [_, ..]) = self.rest.split_off(..digit_count) else { return default };
        let count = str::from_utf8(digits).ok().and_then(|digits| digits.parse::<i32>().ok());
        count.unwrap_or_else(|| self.call.raise_error("integral size overflow")) as usize
    }
}

impl Iterator for Format<'_> {
    type Item = Field;

    fn next(&mut self) -> Option<Field> {
        loop {
            self.call.charge_steps(1);
            let letter = *self.rest.split_off_first()?;
            let integer = if letter.is_ascii_lowercase() { FieldKind::Signed } else { FieldKind::Unsigned };
            let (kind, size) = match letter {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => match self.read_count(4) {
                    size @ ..=MAX_INTEGER_BYTES => (integer, size),
                    size => self.call.raise_error(format_args!(
                        "integral size {size} is larger than limit of {MAX_INTEGER_BYTES}"
                    )),
                },
                b'f' => (FieldKind::Float, 4),
                b'd' => (FieldKind::Float, 8),
                b'x' => (FieldKind::Padding, 1),
                b'c' => (FieldKind::Characters, self.read_count(1)),
                b's' => (FieldKind::Terminated, 0),
                b'!' => {
                    self.max_alignment = self.read_count(8);
                    if !self.max_alignment.is_power_of_two() {
                        self.call.raise_error(format_args!(
                            "alignment {} is not a power of 2",
                            self.max_alignment
                        ));
                    }
                    continue;
                }
                b'<' | b'>' | b'=' => {
                    self.is_big_endian = letter == b'>';
                    continue;
                }
                b' ' => continue,
                _ => self
                    .call
                    .reject_argument(1, format_args!("invalid format option '{}'", char::from(letter))),
            };
            return Some(Field {
                kind,
                size,
                max_alignment: self.max_alignment,
                is_big_endian: self.is_big_endian,
            });
        }
    }
}

fn compute_size(call: &NativeCall, stack: &mut LuaStack) -> usize {
    let size = Format::new(call).fold(0, |offset, field| {
        call.check_argument(field.kind != FieldKind::Terminated, 1, "option 's' has no fixed size");
        call.check_argument(
            field.kind != FieldKind::Characters || field.size > 0,
            1,
            "option 'c0' has no fixed size",
        );
        offset + field.get_padding_len(offset) + field.size
    });
    stack.push(StackValue::Number(size as f64));
    1
}

fn pack_fields(call: &NativeCall, stack: &mut LuaStack) -> usize {
    let format = Format::new(call);
    // A missing argument reads as this nil, and not as the buffer.
    stack.push(StackValue::Nil);
    let (mut record, mut arg_index) = (LuaBuffer::new(call, stack), 1);
    for field in format {
        record.write_bytes(&[0; MAX_INTEGER_BYTES][..field.get_padding_len(record.as_bytes().len())]);
        arg_index += i32::from(field.kind != FieldKind::Padding);
        match field.kind {
            FieldKind::Padding => record.write_bytes(&[0]),
            FieldKind::Signed | FieldKind::Unsigned => {
                field.write_bits(call.get_number_arg(arg_index) as i128 as u64, &mut record)
            }
            FieldKind::Float if field.size == 4 => {
                field.write_bits((call.get_number_arg(arg_index) as f32).to_bits().into(), &mut record)
            }
            FieldKind::Float => field.write_bits(call.get_number_arg(arg_index).to_bits(), &mut record),
            FieldKind::Characters | FieldKind::Terminated => {
                let text = call.get_string_arg(arg_index);
                // Redis names the next argument.
                call.check_argument(field.size <= text.len(), arg_index + 1, "string too short");
                record.write_bytes(if field.size == 0 { text } else { &text[..field.size] });
                if field.kind == FieldKind::Terminated {
                    record.write_bytes(&[0]);
                }
            }
        }
    }
    record.push_result(stack)
}

fn unpack_fields(call: &NativeCall, stack: &mut LuaStack) -> usize {
    let (format, record, start) = (Format::new(call), call.get_string_arg(2), call.get_integer_arg_or(3, 1));
    call.check_argument(start != 0, 3, "offset must be 1 or greater");
    let mut offset = (start as usize).wrapping_sub(1);
    let get_bytes = |offset: usize, len: usize| {
        let bytes = record.get(offset..).and_then(|rest| rest.get(..len));
        bytes.unwrap_or_else(|| call.reject_argument(2, "data string too short"))
    };
    for field in format {
        offset = offset.saturating_add(field.get_padding_len(offset));
        let mut bytes = get_bytes(offset, field.size);
        call.ensure(stack.try_reserve_space(), "stack overflow (too many results)");
        match field.kind {
            FieldKind::Padding => {}
            FieldKind::Unsigned => stack.push(StackValue::Number(field.read_bits(bytes) as f64)),
            FieldKind::Signed => {
                let unused_bits = 64 - 8 * field.size.clamp(1, 8);
                stack.push(StackValue::Number(
                    ((field.read_bits(bytes) << unused_bits) as i64 >> unused_bits) as f64,
                ));
            }
            FieldKind::Float if field.size == 4 => {
                stack.push(StackValue::Number(f32::from_bits(field.read_bits(bytes) as u32).into()))
            }
            FieldKind::Float => stack.push(StackValue::Number(f64::from_bits(field.read_bits(bytes)))),
            FieldKind::Characters => {
                if field.size == 0 {
                    let len =
                        stack.coerce_to_number(TOP).filter(|_| stack.get_top_index() > call.get_arg_count());
                    let len = len.unwrap_or_else(|| call.raise_error("format 'c0' needs a previous size"));
                    stack.pop();
                    bytes = get_bytes(offset, len as i64 as usize);
                }
                stack.push(StackValue::Text(bytes));
            }
            FieldKind::Terminated => {
                let len = memchr::memchr(0, &record[offset..])
                    .unwrap_or_else(|| call.raise_error("unfinished string in data"));
                stack.push(StackValue::Text(get_bytes(offset, len)));
                offset += len + 1;
            }
        }
        offset += bytes.len();
    }
    stack.push(StackValue::Number(offset.wrapping_add(1) as i64 as f64));
    (stack.get_top_index() - call.get_arg_count()) as usize
}
