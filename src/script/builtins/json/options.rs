//! The options of `cjson`, and the functions that read and set them.

use std::cell::Cell;

use crate::script::ffi::{LuaStack, NativeCall, NativeFn, StackIndex, StackValue, TOP};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Switch {
    Off,
    On,
    /// Only for `encode_invalid_numbers`.
    Null,
}

#[derive(Clone, Copy)]
pub struct Options {
    pub encode_depth: usize,
    pub decode_depth: usize,
    pub precision: usize,
    pub encode_invalid_numbers: Switch,
    pub decode_invalid_numbers: Switch,
    /// Whether an excessively sparse array is encoded as an object instead of raising an error.
    pub convert_sparse: Switch,
    /// An array is excessively sparse if its last index exceeds both this times its element count and `sparse_safe_len`.
    pub sparse_ratio: usize,
    pub sparse_safe_len: usize,
    /// Only read back: it does not affect results, and buffers are always garbage collected.
    keep_buffer: Switch,
}

impl Options {
    fn encode_fields(self) -> [[u8; 4]; 9] {
        [
            self.encode_depth,
            self.decode_depth,
            self.precision,
            self.encode_invalid_numbers as usize,
            self.decode_invalid_numbers as usize,
            self.convert_sparse as usize,
            self.sparse_ratio,
            self.sparse_safe_len,
            self.keep_buffer as usize,
        ]
        .map(|field| (field as u32).to_ne_bytes())
    }

    fn decode_fields(fields: &[[u8; 4]]) -> Self {
        let get_integer = |index: usize| u32::from_ne_bytes(fields[index]) as usize;
        let get_switch = |index| [Switch::Off, Switch::On, Switch::Null][get_integer(index)];
        Self {
            encode_depth: get_integer(0),
            decode_depth: get_integer(1),
            precision: get_integer(2),
            encode_invalid_numbers: get_switch(3),
            decode_invalid_numbers: get_switch(4),
            convert_sparse: get_switch(5),
            sparse_ratio: get_integer(6),
            sparse_safe_len: get_integer(7),
            keep_buffer: get_switch(8),
        }
    }
}

const DEFAULTS: Options = Options {
    encode_depth: 1000,
    decode_depth: 1000,
    precision: 14,
    encode_invalid_numbers: Switch::Off,
    decode_invalid_numbers: Switch::On,
    convert_sparse: Switch::Off,
    sparse_ratio: 2,
    sparse_safe_len: 10,
    keep_buffer: Switch::On,
};

thread_local! {
    /// The options of the global `cjson`. A `cjson.new()` instance has an upvalue: a table that its functions share,
    /// whose first element is a string of encoded options.
    static GLOBAL_OPTIONS: Cell<Options> = const { Cell::new(DEFAULTS) };
}

pub fn reset_options() {
    GLOBAL_OPTIONS.set(DEFAULTS);
}

/// Pushes the upvalue of a new instance.
pub fn push_default_options(stack: &mut LuaStack) {
    stack.push_empty_table();
    store_options(stack, DEFAULTS);
}

/// Stores `options` in the table on top.
fn store_options(stack: &mut LuaStack, options: Options) {
    stack.push(StackValue::Text(options.encode_fields().as_flattened()));
    stack.store_element(-2, 1);
}

fn is_global_instance(call: &NativeCall) -> bool {
    matches!(call.get_upvalue(0), StackValue::Nil)
}

pub fn get_options(call: &NativeCall, stack: &mut LuaStack) -> Options {
    if is_global_instance(call) {
        return GLOBAL_OPTIONS.get();
    }
    let top_index = stack.get_top_index();
    call.push_upvalue(stack, 0);
    let StackValue::Text(encoded) = stack.push_element(TOP, 1) else {
        unreachable!("store_options stores a string")
    };
    let options = Options::decode_fields(encoded.as_chunks().0);
    stack.truncate(top_index);
    options
}

fn set_options(call: &NativeCall, stack: &mut LuaStack, options: Options) {
    if is_global_instance(call) {
        return GLOBAL_OPTIONS.set(options);
    }
    call.push_upvalue(stack, 0);
    store_options(stack, options);
    stack.pop();
}

/// One argument of an accessor.
enum Parameter {
    /// With the minimum and the maximum.
    Integer(fn(&mut Options) -> &mut usize, i32, i32),
    Boolean(fn(&mut Options) -> &mut Switch),
    BooleanOrNull(fn(&mut Options) -> &mut Switch),
}

use Parameter::{Boolean, BooleanOrNull, Integer};

#[rustfmt::skip]
pub const ACCESSORS: &[(&str, NativeFn)] = &[
    ("encode_max_depth", |call, stack| access_options(call, stack, &[Integer(|options| &mut options.encode_depth, 1, i32::MAX)])),
    ("decode_max_depth", |call, stack| access_options(call, stack, &[Integer(|options| &mut options.decode_depth, 1, i32::MAX)])),
    ("encode_number_precision", |call, stack| access_options(call, stack, &[Integer(|options| &mut options.precision, 1, 14)])),
    ("encode_keep_buffer", |call, stack| access_options(call, stack, &[Boolean(|options| &mut options.keep_buffer)])),
    ("encode_invalid_numbers", |call, stack| access_options(call, stack, &[BooleanOrNull(|options| &mut options.encode_invalid_numbers)])),
    ("decode_invalid_numbers", |call, stack| access_options(call, stack, &[Boolean(|options| &mut options.decode_invalid_numbers)])),
    ("encode_sparse_array", |call, stack| access_options(call, stack, &[
        Boolean(|options| &mut options.convert_sparse),
        Integer(|options| &mut options.sparse_ratio, 0, i32::MAX),
        Integer(|options| &mut options.sparse_safe_len, 0, i32::MAX),
    ])),
];

/// Sets each option whose argument is not nil, and returns the values of all of `parameters`.
fn access_options(call: &NativeCall, stack: &mut LuaStack, parameters: &[Parameter]) -> usize {
    let max_count = parameters.len() as StackIndex;
    call.check_argument(call.get_arg_count() <= max_count, max_count + 1, "found too many arguments");
    let mut options = get_options(call, stack);
    for (index, parameter) in (1..).zip(parameters) {
        match *parameter {
            Integer(get_field, min, max) => {
                let value = call.get_integer_arg_or(index, *get_field(&mut options) as i64);
                if !(min.into()..=max.into()).contains(&value) {
                    // Redis names the first argument, whichever is out of range.
                    call.reject_argument(1, format_args!("expected integer between {min} and {max}"));
                }
                *get_field(&mut options) = value as usize;
                stack.push(StackValue::Number(value as f64));
            }
            Boolean(get_field) | BooleanOrNull(get_field) => {
                let value = get_field(&mut options);
                if call.has_arg(index) {
                    *value = parse_switch(call, stack, index, matches!(parameter, BooleanOrNull(_)));
                }
                stack.push(if *value == Switch::Null {
                    StackValue::Text(b"null")
                } else {
                    StackValue::Boolean(*value == Switch::On)
                });
            }
        }
        set_options(call, stack, options);
    }
    parameters.len()
}

fn parse_switch(call: &NativeCall, stack: &LuaStack, index: StackIndex, allows_null: bool) -> Switch {
    if let StackValue::Boolean(is_on) = stack.get(index) {
        return if is_on { Switch::On } else { Switch::Off };
    }
    match call.get_string_arg(index) {
        b"off" => Switch::Off,
        b"on" => Switch::On,
        b"null" if allows_null => Switch::Null,
        other => call.reject_argument(index, format_args!("invalid option '{}'", other.escape_ascii())),
    }
}
