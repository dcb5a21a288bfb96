//! The `cjson` library. It cannot use a JSON crate: strings need not be UTF-8, and scripts rely on the input that
//! Redis accepts beyond the standard and on its error messages.

mod decoder;
mod encoder;
mod options;

pub use options::reset_options;

use crate::script::ffi::{LuaStack, NativeCall, NativeFn, StackIndex, StackValue};

const FUNCTIONS: &[(&str, NativeFn)] =
    &[("encode", encoder::encode_json), ("decode", decoder::decode_json), ("new", create_instance)];

const CONSTANTS: [(&str, StackValue); 3] = [
    ("null", StackValue::Null),
    ("_NAME", StackValue::Text(b"cjson")),
    ("_VERSION", StackValue::Text(b"2.1.0")),
];

/// Returns the global `cjson`, whose options are reset for each script.
pub fn create_global_instance(call: &NativeCall, stack: &mut LuaStack) -> usize {
    push_library(call, stack, &[]);
    1
}

/// `cjson.new`: a copy of the library with its own options.
fn create_instance(call: &NativeCall, stack: &mut LuaStack) -> usize {
    options::push_default_options(stack);
    let options_index = stack.get_top_index();
    push_library(call, stack, &[options_index]);
    1
}

fn push_library(call: &NativeCall, stack: &mut LuaStack, upvalues: &[StackIndex]) {
    stack.reserve_space();
    stack.push_empty_table();
    for &(name, function) in FUNCTIONS.iter().chain(options::ACCESSORS) {
        stack.push(StackValue::Text(name.as_bytes()));
        call.push_function(stack, function, upvalues);
        stack.store_field();
    }
    for (name, value) in CONSTANTS {
        stack.push(StackValue::Text(name.as_bytes()));
        stack.push(value);
        stack.store_field();
    }
}
