use std::cell::RefCell;
use std::fs;

use mlua::Lua;

use super::entry_points::create_function;
use super::{LuaBuffer, LuaStack, NativeFn, StackValue, TOP, parse_number_prefix};

fn run_on_new_stack(work: impl FnOnce(&mut LuaStack)) {
    LuaStack::run_scoped(&Lua::new(), work);
}

/// Evaluates `code`, in which the global `native` calls `native`.
fn evaluate_with_native(native: NativeFn, code: &str) -> mlua::Result<String> {
    let lua = Lua::new();
    // SAFETY: the functions in these tests hold no value that has a destructor.
    lua.globals().set("native", unsafe { create_function(&lua, native) }?)?;
    lua.set_memory_limit(1 << 20)?;
    lua.load(code).eval()
}

#[test]
fn values_round_trip_while_the_stack_grows() {
    run_on_new_stack(|stack| {
        let first_index = stack.get_top_index() + 1;
        stack.push(StackValue::Text(b"a\0b"));
        stack.push(StackValue::Boolean(true));
        (0..1000).for_each(|number| stack.push(StackValue::Number(number.into())));
        assert_eq!(stack.get_top_index(), first_index + 1001);
        assert!(matches!(stack.get(first_index), StackValue::Text(b"a\0b")));
        assert!(matches!(stack.get(first_index + 1), StackValue::Boolean(true)));
        assert!(matches!(stack.get(TOP), StackValue::Number(999.0)));
    });
}

#[test]
#[should_panic = "index is out of range"]
fn index_above_the_top_panics() {
    run_on_new_stack(|stack| _ = stack.get(stack.get_top_index() + 1));
}

#[test]
#[should_panic = "is not a table"]
fn table_operation_on_a_number_panics() {
    run_on_new_stack(|stack| {
        stack.push(StackValue::Number(1.0));
        stack.push_element(TOP, 1);
    });
}

#[test]
#[should_panic = "cannot be truncated"]
fn removing_a_pinned_value_panics() {
    run_on_new_stack(|stack| {
        stack.push(StackValue::Text(b"pinned"));
        stack.pin_values();
        stack.pop();
    });
}

#[test]
#[should_panic = "is pinned"]
fn replacing_a_pinned_value_panics() {
    run_on_new_stack(|stack| {
        stack.push(StackValue::Text(b"pinned"));
        let pinned_index = stack.pin_values();
        stack.push(StackValue::Nil);
        stack.replace(pinned_index);
    });
}

#[test]
#[should_panic = "already borrowed"]
fn nested_scope_panics() {
    run_on_new_stack(|_| run_on_new_stack(|_| {}));
}

#[test]
#[should_panic = "does not end with a NUL"]
fn parsing_unterminated_text_panics() {
    parse_number_prefix(b"1");
}

#[test]
fn push_beyond_the_size_limit_raises_an_error() {
    let push_forever: NativeFn = |_, stack| loop {
        stack.push(StackValue::Nil);
    };
    assert_eq!(evaluate_with_native(push_forever, "select(2, pcall(native))").unwrap(), "stack overflow");
}

#[test]
fn pushed_string_is_not_an_argument() {
    let read_pushed_string: NativeFn = |call, stack| {
        stack.push(StackValue::Text(b"removable"));
        call.get_string_arg(1).len()
    };
    let error = evaluate_with_native(read_pushed_string, "native()").unwrap_err();
    assert!(error.to_string().contains("bad argument #1"), "{error}");
}

#[test]
fn argument_and_buffer_survive_a_collection() {
    let join_around_callback: NativeFn = |call, stack| {
        let (text, mut buffer) = (call.get_string_arg(1), LuaBuffer::new(call, stack));
        buffer.write_bytes(text);
        stack.push_copy(2);
        stack.call_unprotected(0);
        buffer.write_bytes(text);
        buffer.push_result(stack)
    };
    assert_eq!(evaluate_with_native(join_around_callback, "native(12, collectgarbage)").unwrap(), "1212");
}

#[test]
fn memory_error_releases_the_borrow() {
    thread_local!(static TEXT: RefCell<Vec<u8>> = RefCell::new(vec![0; 2 << 20]));
    let push_large_text: NativeFn = |_, stack| {
        stack.run_with_borrowed(&TEXT, |stack, text| stack.push(StackValue::Text(text)));
        1
    };
    assert_eq!(
        evaluate_with_native(push_large_text, "select(2, pcall(native))").unwrap(),
        "not enough memory"
    );
    assert!(TEXT.with(|text| text.try_borrow_mut().is_ok()));
}

/// Detects the usual ways to violate the precondition of `push_closure`.
#[test]
fn builtins_name_nothing_that_has_a_destructor() {
    const FORBIDDEN_NAMES: &str = "Arc ArrayVec BTreeMap Box CommandError Cow Drop HashMap HashSet Mutex Rc RefCell \
        String Vec VecDeque collect format! join mlua repeat to_owned to_string to_vec vec! \
        with_borrow with_borrow_mut";
    let paths: Vec<_> = glob::glob("src/script/builtins/**/*.rs").unwrap().map(Result::unwrap).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let source = fs::read_to_string(&path).unwrap();
        assert!(!source.contains(".concat("), "{} uses concat, which allocates", path.display());
        let code_lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
        let is_separator = |character: char| !character.is_alphanumeric() && !"_!".contains(character);
        for name in code_lines.flat_map(|line| line.split(is_separator)) {
            let is_forbidden = FORBIDDEN_NAMES.split(' ').any(|forbidden_name| forbidden_name == name);
            assert!(!is_forbidden, "{} uses {name}, whose destructor longjmp would skip", path.display());
        }
    }
}
