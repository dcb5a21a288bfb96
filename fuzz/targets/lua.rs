//! Fuzzes the parsers that scripts can call: JSON, MessagePack, `struct` formats and Lua patterns. The first byte
//! selects one, and newlines separate its arguments. A script whose round trip fails returns `broken`.
#![no_main]

use std::cell::RefCell;

use ringside_fuzz::choose_token;
use ringside_fuzz::support::{TestEngine, Value, run_transcript};

const SCRIPT_PRELUDE: &str = "local function same(a, b)
        if type(a) ~= 'table' or type(b) ~= 'table' then return type(a) == 'number' and type(b) == 'number' or a == b end
        for key, value in pairs(a) do
            if type(key) == 'string' and not same(value, b[key]) then return false end
        end
        return true
    end
    local a, b, c = ARGV[1], ARGV[2] or '', ARGV[3] or ''";

/// Each script with its seed arguments.
const SCRIPTS: [(&str, &str); 6] = [
    (
        "local v = cjson.decode(a) return same(v, cjson.decode(cjson.encode(v))) or {ok='broken'}",
        r#"{"a":[1,-2.5e3,null,true],"b":{"c":"\u00e9\n"}} [[],{}]"#,
    ),
    (
        "local v = cmsgpack.unpack(a) return same(v, cmsgpack.unpack(cmsgpack.pack(v))) or {ok='broken'}",
        "\u{91}abc \u{7d1}abcdefgh",
    ),
    ("return {struct.size(a), struct.unpack(a, b, tonumber(c))}", "<!4bhi3ld >Bc0sxf"),
    ("return struct.pack(a, b, c, b, c)", "<!4bhi3l >c2sxd"),
    (
        "return {string.gsub(b, a, c, 100), string.find(b, a, tonumber(c))}",
        "^(%a+)%s*()[^%d-]-%1$ %b()%f[%w].?",
    ),
    ("return {string.format(a, b, c), bit.tohex(b, c), string.rep(a, b)}", "%5.2f%q %-3s%c"),
];

thread_local! {
    static SERVER: RefCell<TestEngine> = RefCell::new(run_transcript("CONFIG SET lua-memory-limit 16mb busy-reply-threshold 1"));
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, arguments)) = data.split_first() else { return };
    let script = format!("{SCRIPT_PRELUDE} {}", SCRIPTS[usize::from(choice) % SCRIPTS.len()].0);
    SERVER.with_borrow_mut(|server| {
        server.tick_ns.set(20_000);
        server.interrupt_with("SCRIPT KILL");
        let call = [&b"EVAL"[..], script.as_bytes(), b"0"];
        server.send_args("caller", call.into_iter().chain(arguments.split(|&byte| byte == b'\n')));
        server.run_until_idle();
        server.take_replies("");
        let [reply] = &server.take_replies("caller")[..] else { panic!("a request has one reply") };
        assert!(usize::from(choice) % SCRIPTS.len() > 1 || *reply != Value::Text(b"broken".into()));
    });
});

ringside_fuzz::mutator!(32, |rng, _| {
    let choice = rng.usize(..SCRIPTS.len());
    let mut choose_number = || choose_token(rng, ringside_fuzz::EXTREME_VALUES);
    let rest = format!("\n{}\n{}", choose_number(), choose_number());
    [&[choice as u8], choose_token(rng, SCRIPTS[choice].1).as_bytes(), rest.as_bytes()].concat()
});
