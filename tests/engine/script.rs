//! Scripts and functions.

use ringside::transport::DisconnectReason;

use crate::execution::effects::assert_replay_matches;
use crate::support::primary::MockPrimary;
use crate::support::{TestEngine, Value, run_transcript};
use crate::tracking::invalidation::create_tracking_server;

const COUNTER_LIBRARY: &str = r##""#!lua name=counters\nredis.register_function('bump', function(keys) return redis.call('incr', keys[1]) end)""##;

#[track_caller]
fn assert_script_results(cases: &[(&str, &str)]) {
    let mut server = TestEngine::default();
    for (script, expected) in cases {
        server.send_args("", ["EVAL", script, "0"]);
        server.run_transcript(&format!("=> {expected}"));
    }
}

fn take_effects(server: &mut TestEngine) -> Vec<String> {
    let to_text = |arg| String::from_utf8_lossy(arg).into_owned();
    let effects = server.engine.take_effects();
    effects.iter().map(|effect| effect.iter().map(to_text).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn values_convert_between_lua_and_resp() {
    run_transcript(
        r#"
        EVAL "return {KEYS[1], ARGV[2], 3.9, true, false, {ok='fine'}, nil, 'lost'}" 1 k a b => [k b 3 1 nil fine]
        EVAL "return {redis.call('set', 'k', 1.5).ok, redis.call('get', 'k'), redis.call('get', 'no') == false}" 0 => [OK 1.5 1]
        EVAL "return redis.pcall('lpop', 'k')" 0 => -WRONGTYPE Operation against a key holding the wrong kind of value
        EVAL "redis.call('select', 1) return redis.call('blpop', 'l', 0)" 0 => nil
        GET k => 1.5
        HSET h f v
        HELLO 3
        EVAL "return redis.call('hgetall', 'h')" 0 => [f v]
        EVAL "redis.setresp(3) return redis.call('hgetall', 'h')" 0 => {f v}
        SADD s m
        ZADD z 1.5 m
        EVAL "redis.setresp(3) return {redis.call('smembers', 's'), redis.call('zscore', 'z', 'm').double * 2}" 0 => [~[m] 3]
        EVAL "redis.setresp(3) return {redis.call('get', 'no') == nil and 1, redis.call('info').verbatim_string.format}" 0 => [1 txt]
        SETRANGE long 300000 x
        EVAL "return #redis.call('mget', 'long', 'k')[1]" 0 => 300001
    "#,
    );
}

#[test]
fn clock_is_frozen_during_a_script() {
    let mut server = TestEngine::default();
    server.tick_ns.set(1_000_000);
    let script = "local before = redis.call('time')[2] redis.call('set', 'k', 1, 'px', 1) redis.call('ping')
        return {redis.call('exists', 'k'), before == redis.call('time')[2]}";
    server.send_args("", ["EVAL", script, "0"]);
    server.run_transcript("=> [1 1] \n EXISTS k => 0");
}

#[test]
fn errors_name_the_script_and_the_line() {
    let mut server = TestEngine::default();
    let digest = server.run_command("", r#"SCRIPT LOAD "\nredis.call('nothing')""#);
    server.run_transcript(&format!(
        r#"
        EVALSHA {digest} 0 => -ERR Unknown Redis command called from script script: {digest}, on @user_script:2.
        EVAL "return {{pcall(redis.call, 'ping')}}" 0 => [1 PONG]
        EVAL "return {{xpcall(function() error({{err='E x'}}) end, type)}}" 0 => [nil table]
        EVAL "return {{pcall(error, {{err='E x'}})}}" 0 => [nil E x]
        SCRIPT FLUSH
        EVALSHA {digest} 0 => -NOSCRIPT No matching script. Please use EVAL.
        EVAL "return (" 0 => -ERR Error compiling script (new function): user_script:1...
        EVAL "redis.call('multi')" 0 => -ERR This Redis command is not allowed from script...
        EVAL_RO "redis.call('del', 'k')" 0 => -ERR Write commands are not allowed from read-only scripts...
        EVAL "return {{err='A\\r\\nrole:x B'}}" 0 => -A  role:x B
    "#
    ));
    assert_eq!(server.get_info_field("errorstat_ERR"), "count=5");
}

#[test]
fn sandbox_blocks_unsafe_globals_writes_and_bytecode() {
    let undefined_global_error =
        "-ERR user_script:1: Script attempted to access nonexistent global variable...";
    let read_only_error = "-ERR user_script:1: Attempt to modify a readonly table...";
    for name in ["io", "debug", "require", "dofile", "getfenv", "setfenv", "newproxy", "package"] {
        assert_script_results(&[(&format!("return {name}"), undefined_global_error)]);
    }
    assert_script_results(&[
        ("x = 1", read_only_error),
        ("setmetatable(_G, {})", read_only_error),
        ("string.rep = nil", read_only_error),
        ("rawset(_G, 'x', 1)", "-ERR Attempt to modify a readonly table..."),
        ("rawset(math, 1, 1)", "-ERR Attempt to modify a readonly table..."),
        ("KEYS = {}", read_only_error),
        ("collectgarbage() redis.call = nil", read_only_error),
        ("table.insert(redis, 1)", read_only_error),
        ("getmetatable('').__index = {}", read_only_error),
        ("select(2, pairs(math)).pi = 3", read_only_error),
        ("loadstring('x = 1')()", "-ERR loadstring:1: Attempt to modify a readonly table..."),
        ("return loadstring('return 1 + 1')()", "2"),
        ("return loadstring(string.dump(function() end)) == nil", "1"),
        (
            "local code = {string.dump(function() end)} return load(function() return table.remove(code) end)",
            "nil",
        ),
        ("\x1bLua", "-ERR Error compiling script..."),
        ("local names = {} for name in pairs(os) do names[#names + 1] = name end return names", "[clock]"),
    ]);
}

#[test]
fn extreme_input_returns_an_error() {
    assert_script_results(&[
        ("local function f() return 1 + f() end return f()", "-ERR user_script:1: stack overflow..."),
        ("local t = {} t[1] = t return t", "-ERR reached lua stack limit"),
        (
            "local t = {} t.next = t return cjson.encode(t)",
            "-ERR user_script:1: Cannot serialise, excessive nesting...",
        ),
        (
            "return cjson.decode(string.rep('[', 1e5))",
            "-ERR user_script:1: Found too many nested data structures...",
        ),
        ("return cmsgpack.unpack(string.rep('\\145', 1e5))", "-ERR user_script:1: stack overflow..."),
        ("return {unpack({}, -2^31, 2^31 - 1)}", "-ERR user_script:1: too many results to unpack..."),
        (
            "local found = string.find(string.rep('a', 1e6), string.rep('a?', 1e6))",
            "-ERR user_script:1: pattern too complex...",
        ),
        ("local t = {} for i = 1, 7990 do t[i] = i end return redis.call('rpush', 'l', unpack(t))", "7990"),
    ]);
}

#[test]
fn lua_memory_is_limited_and_reclaimed() {
    run_transcript(
        r#"
        CONFIG SET lua-memory-limit 4mb
        SETRANGE long 5000000 x
        EVAL "local t = {} for i = 1, 1e9 do t[i] = 'item' .. i end" 0 => -ERR not enough memory...
        EVAL "return #redis.call('get', 'long')" 0 => -ERR not enough memory...
        EVAL "local t = {} for i = 1, 40 do t = {t, t} end return cjson.encode(t)" 0 => -ERR not enough memory...
        EVAL "local t = {} for i = 1, 16 do t = {t, t, t, t} end return cmsgpack.pack(t)" 0 => -ERR not enough memory...
        EVAL "return #cjson.decode('[' .. string.rep('{},', 1e5) .. '1]')" 0 => -ERR not enough memory...
        EVAL "local t = {} for i = 1, 40 do t = {t, t} end return t" 0 => -ERR the script's reply is too large
        EVAL "local s = string.rep('x', 1e6) return struct.pack('ssssssss', s, s, s, s, s, s, s, s)" 0 => -ERR not enough memory...
        EVAL "local s = string.rep('x', 1e6) return redis.call('exists', s, s, s, s, s)" 0 => -ERR Lua redis lib command is too large...
        EVAL "return cjson.decode('[' .. string.rep('1,', 3e5) .. '1]')" 0 => -ERR not enough memory...
        EVAL "return #string.rep('x', 500000)" 0 => 500000
    "#,
    );
}

#[test]
fn replaced_library_functions_behave_as_in_lua() {
    assert_script_results(&[
        (
            "local s = 'hello' return {s:sub(2, -2), s:sub(-99, 2), s:sub(4, 99), #s:sub(3, 2)}",
            "[ell he lo 0]",
        ),
        ("return #('abc'):sub(1, math.huge)", "0"),
        ("return {('abc'):byte(-2, 99)}", "[98 99]"),
        ("return select('#', ('abc'):byte(0))", "0"),
        ("return table.concat({1, 0.5, 'a', 1e14, -1e-5}, ',')", "1,0.5,a,1e+14,-1e-05"),
        ("return table.concat({1, 2, 3}, '-', 2, 3)", "2-3"),
        (
            "table.concat({1, {}})",
            "-ERR user_script:1: invalid value (table) at index 2 in table for 'concat'...",
        ),
        ("return {unpack({[-1] = 1, [0] = 2, 3}, -1)}", "[1 2 3]"),
        ("return string.format('%s:%d:%03d:', 2.5, -7, 7) .. ' 0x10 ' * '1.5'", "2.5:-7:007:24"),
        ("return {('a-b'):match('x?a%-(b)'), ('xxab'):find('ab*'), ('b'):find('a*b')}", "[b 3 1 1]"),
    ]);
}

#[test]
fn cjson_cmsgpack_struct_and_bit_encode_and_decode() {
    assert_script_results(&[
        ("return cjson.encode({1, 0.1, 'a/\\n', {k = cjson.null}, {}})", r#"[1,0.1,"a\/\n",{"k":null},{}]"#),
        ("return cjson.decode('{\"a\": [1, \"\\\\u00e9\"]}').a", "[1 é]"),
        ("return cjson.decode(cjson.encode({'\\255\\0'}))[1] == '\\255\\0'", "1"),
        ("return {cmsgpack.pack({1, 'a', -1}):byte(1, -1)}", "[147 1 161 97 255]"),
        ("return cmsgpack.unpack(cmsgpack.pack({n = 2^40})).n", "1099511627776"),
        ("return {struct.unpack('>hBc0', struct.pack('>hBc0', -2, 2, 'ab'))}", "[-2 ab 6]"),
        ("return {bit.band(12, 10), bit.lshift(1, 31), bit.tohex(255, -4)}", "[8 -2147483648 00FF]"),
    ]);
}

#[test]
fn script_effects_are_propagated_as_one_transaction() {
    let mut server = TestEngine::default();
    server.engine.take_effects();
    server.run_transcript(
        r#"
        EVAL "return redis.call('get', 'k')" 0
        EVAL "redis.call('set', 'k', 1) redis.call('incr', 'k') error('late')" 0 => -ERR...
    "#,
    );
    assert_eq!(take_effects(&mut server), ["MULTI", "SELECT 0", "set k 1", "incr k", "EXEC"]);
    let transcript = format!(
        r#"
        FUNCTION LOAD {COUNTER_LIBRARY}
        MULTI
        FCALL bump 1 n
        EVAL "redis.call('set', 'r', math.random(1e6), 'px', 500)" 0
        EXEC
    "#
    );
    assert_replay_matches(&transcript, &["GET n", "GET r", "PEXPIRETIME r", "FUNCTION LIST WITHCODE"]);
}

#[test]
fn keys_read_by_a_script_are_tracked() {
    create_tracking_server("").run_transcript(
        r#"
        T: EVAL_RO "return redis.call('get', KEYS[1])" 1 k => nil
        EVAL "redis.call('set', 'k', 1)" 0
        T: => >[invalidate [k]]
        T: EVAL_RO "return redis.call('get', 'k')" 1 declared => 1, >[invalidate [declared]]
        T: EVAL_RO "redis.call('keys', '*')" 1 declared => nil, >[invalidate [declared]]
        T: EVAL_RO "redis.call('time')" 1 declared => nil, >[invalidate [declared]]
    "#,
    );
}

#[test]
fn script_waits_only_for_jobs_on_its_keys() {
    let mut server = run_transcript("SADD s a \n CONFIG SET worker-threshold-us 0");
    server.are_workers_stalled = true;
    server.run_transcript(
        r#"
        A: SUNIONSTORE u s =>
        B: EVAL "return redis.call('incr', KEYS[1])" 1 other => 1
        C: EVAL "return redis.call('scard', KEYS[1])" 1 u =>
    "#,
    );
    server.are_workers_stalled = false;
    server.run_transcript("A: => 1 \n C: => 1");
}

#[test]
fn job_that_ends_inside_a_script_serves_blocked_clients_before_the_next_command() {
    let mut server = run_transcript("RPUSH l 1 \n CONFIG SET worker-threshold-us 0 \n B: BLPOP sorted 0 =>");
    server.run_transcript("A: PING \n C: PING");
    server.send_command("A", "SORT l STORE sorted");
    server.send_command("C", "EVAL \"return redis.call('llen', 'sorted')\" 0");
    server.send_command("C", "DEL sorted");
    server.tick_ns.set(1000);
    server.set_workers_eager(true);
    server.run_transcript("C: => 1, 0 \n B: => [sorted 1]");
}

#[test]
fn watch_during_a_busy_script_expires_no_key() {
    let mut server = run_transcript("CONFIG SET busy-reply-threshold 50");
    server.tick_ns.set(1_000_000);
    server.interrupt_with("WATCH k");
    let script = "redis.call('set', 'k', 5, 'px', 10) for i = 1, 1e7 do end return redis.call('incr', 'k')";
    server.run_transcript(&format!("A: EVAL \"{script}\" 0 => 6 \n => OK"));
}

#[test]
fn client_with_a_queued_push_is_removed_during_a_busy_script() {
    let mut server = run_transcript(
        "CONFIG SET busy-reply-threshold 10 \n ACL SETUSER u on nopass +@all ~* \n A: PING \n T: PING
        S: HELLO 3 \n S: CLIENT TRACKING ON REDIRECT $T",
    );
    server.tick_ns.set(1_000_000);
    server.interrupt_with("SCRIPT KILL");
    server.send_command("A", "EVAL 'while true do end' 0");
    server.send_command("T", "AUTH u password");
    server.disconnect_client("T", DisconnectReason::EndOfStream);
    server.run_transcript("A: => -ERR Script killed by user... \n => OK");
    assert!(server.get_socket("T").is_closed);
}

#[test]
fn flush_in_a_script_completes_a_pending_keys_scan_first() {
    let mut server = run_transcript("SET k v \n CONFIG SET worker-threshold-us 0");
    server.send_command("A", "KEYS *");
    server.run_transcript("EVAL \"return redis.call('flushall')\" 0 => OK \n A: => [k]");
}

#[test]
fn library_changes_are_atomic() {
    let mut server = run_transcript(&format!(
        r##"
        FUNCTION LOAD {COUNTER_LIBRARY} => counters
        FCALL BUMP 1 n => 1
        FCALL_RO bump 1 n => -ERR Can not execute a script with write flag using *_ro command.
        FUNCTION LOAD {COUNTER_LIBRARY} => -ERR Library 'counters' already exists
        FUNCTION LOAD "#!lua name=other\nredis.register_function('bump', function() end)" => -ERR Function bump already exists
        FUNCTION LOAD REPLACE "#!lua name=counters\nredis.call('ping')" => -ERR Error registering functions...
        SCRIPT FLUSH
        FCALL bump 1 n => 2
        FUNCTION LIST => [[library_name counters engine LUA functions [[name bump description nil flags []]]]]
    "##
    ));
    let Value::Text(payload) = server.run_command("", "FUNCTION DUMP") else { panic!("no payload") };
    server.run_transcript("FUNCTION DELETE counters \n FCALL bump 1 n => -ERR Function not found");
    server.send_args("", [&b"FUNCTION"[..], b"RESTORE", &payload]);
    server.run_transcript("FCALL bump 1 n => OK, 3");
}

#[test]
fn script_has_only_its_callers_permissions() {
    run_transcript(
        r#"
        ACL SETUSER worker on nopass +@scripting +get ~job:*
        W: AUTH worker any
        W: EVAL "return redis.call('get', 'job:1')" 0 => nil
        W: EVAL "return redis.call('get', 'secret')" 0 => -ERR ACL failure in script: No permissions to access a key...
        W: EVAL "return redis.call('del', 'job:1')" 0 => -ERR ACL failure in script: User worker has no permissions...
        W: EVAL "return {redis.acl_check_cmd('get', 'job:1'), redis.acl_check_cmd('get', 1)}" 0 => [1 nil]
    "#,
    );
}

#[test]
fn empty_error_message_is_an_ordinary_error() {
    assert_script_results(&[
        ("return {err=''}", "-"),
        ("return {err='\\0'}", "-"),
        ("error({err=''})", "- script: ..."),
    ]);
}

#[test]
fn patterns_match_as_in_lua() {
    assert_script_results(&[
        ("return {('a=1, bc=22'):find('(%a+)=(%d+)()', 2)}", "[6 10 bc 22 11]"),
        ("return {('a.b'):find('.', -2, true)}", "[2 2]"),
        ("return {('f(a(b))c]'):match('^.-(%b())([]c])')}", "[(a(b)) c]"),
        ("return {('abab cd'):gsub('%f[%w](%w+)%1', '<%1%%%0>')}", "[<ab%abab> cd 1]"),
        ("return {('abc'):gsub('', '-')}", "[-a-b-c- 4]"),
        ("return {('abc'):gsub('%w', {a = 1.5, b = false})}", "[1.5bc 3]"),
        ("return {('abc'):gsub('[^b]', string.upper, 1)}", "[Abc 1]"),
        (
            "local all = {} for word in ('a,,b'):gmatch('[^,]*') do table.insert(all, 1, #word) end return all",
            "[0 1 0 0 1]",
        ),
        ("return ('a'):find('[a')", "-ERR user_script:1: malformed pattern..."),
    ]);
}

#[test]
fn script_leaves_no_settings_or_garbage_behind() {
    let mut server = run_transcript(
        r#"
        EVAL "cjson.encode_number_precision(2) collectgarbage('setpause', 1e6) return cjson.encode(3.14)" 0 => 3.1
        EVAL "return {cjson.encode(3.14), collectgarbage('setpause', 150)}" 0 => [3.14 150]
        EVAL "math.randomseed(0) local first = math.random(1e9) math.randomseed(0) return first" 0 => 170828037
        EVAL "return math.random(1e9) == 170828037" 0 => nil
        EVAL "local t = {} for i = 1, 2e5 do t[i] = {} end" 0
    "#,
    );
    assert!(server.get_info_field("used_memory_lua").parse::<usize>().unwrap() < 1 << 20);
}

#[test]
fn changing_a_library_invalidates_cached_replies_of_functions() {
    let load = |reply: u8| {
        let function =
            format!("function_name='f', callback=function() return {reply} end, flags={{'no-writes'}}");
        format!("FUNCTION LOAD REPLACE \"#!lua name=l\\nredis.register_function{{{function}}}\" => l")
    };
    let [first, second, third] = [1, 2, 3].map(load);
    create_tracking_server("").run_transcript(&format!(
        "{first} \n T: FCALL_RO f 1 k => 1 \n {second} \n T: => >[invalidate nil] \n {third} \n T: PING => PONG"
    ));
}

#[test]
fn write_pause_allows_no_writes_scripts() {
    run_transcript(
        r##"
        CLIENT PAUSE 10000 WRITE
        A: EVAL "#!lua flags=no-writes\nreturn 1" 0 => 1
        A: MULTI
        A: EVAL "#!lua flags=no-writes\nreturn 1" 0 => QUEUED
        A: EXEC => [1]
        A: EVAL "return 2" 0 =>
        CLIENT UNPAUSE
        A: => 2
    "##,
    );
}

#[test]
fn scripts_run_again_after_both_interpreters_are_flushed() {
    let mut server = run_transcript(&format!("FUNCTION LOAD {COUNTER_LIBRARY} \n EVAL \"return 1\" 0"));
    for flush in ["SCRIPT FLUSH", "FUNCTION FLUSH"] {
        server.run_transcript(&format!("{flush} => OK"));
    }
    server.run_transcript("FCALL bump 1 n => -ERR Function not found \n EVAL \"return 1\" 0 => 1");
}

/// Each expected value is what Redis 7.4 returns. For an error it is the message, without the script's line.
#[test]
fn libraries_return_the_same_results_as_redis() {
    let mut server = TestEngine::default();
    for line in include_str!("lua_library_results.txt").lines() {
        let (expression, expected) = line.split_once(" => ").unwrap();
        let script = format!(
            "local function run() local results = {{{expression}}} return results end
            local succeeded, results = pcall(run)
            if not succeeded then return (results:gsub('^user_script:1: ', '')) end
            for index, value in ipairs(results) do results[index] = tostring(value) end
            return table.concat(results, ' ')"
        );
        server.send_args("", ["EVAL", &script, "0"]);
        server.run_until_idle();
        let [Value::Text(actual)] = &server.take_replies("")[..] else {
            panic!("{expression} did not return a string")
        };
        assert_eq!(String::from_utf8_lossy(actual), expected, "{expression}");
    }
}

#[test]
fn garbage_of_large_allocations_is_collected_while_the_script_runs() {
    for statement in
        ["text = text .. 'x'", "local copy = text:upper() .. index", "cjson.encode({text, index})"]
    {
        let script = format!(
            "local text, peak_kb = string.rep('x', 1e6), 0
            for index = 1, 60 do {statement} peak_kb = math.max(peak_kb, collectgarbage('count')) end
            return peak_kb < 12000 and 'bounded' or peak_kb"
        );
        assert_script_results(&[(&script, "bounded")]);
    }
}

#[test]
fn monitor_shows_a_script_call_that_fails_before_it_runs() {
    let mut server = run_transcript("M: MONITOR => OK");
    let unknown_digest = format!("EVALSHA {} 0", "0".repeat(40));
    for command in [
        &unknown_digest,
        "EVALSHA_RO short 0",
        "EVAL ( 0",
        "EVAL return 2",
        "FCALL missing 0",
        "EVAL return 0",
    ] {
        server.run_command("", command);
        let lines = server.take_replies("M");
        let quoted_command = format!("\"{}\"", command.replace(' ', "\" \""));
        assert!(lines.len() == 1 && lines[0].to_string().ends_with(&quoted_command), "{command}: {lines:?}");
    }
}

#[test]
fn load_limits_do_not_apply_to_a_library_from_the_primary() {
    let command = r##"FUNCTION LOAD "#!lua name=l\nlocal s = 'x' for i = 1, 21 do s = s .. s end redis.register_function('f', function() end)""##;
    let mut server = run_transcript(&format!(
        "CONFIG SET lua-memory-limit 1mb \n {command} => -ERR Error registering functions..."
    ));
    MockPrimary::attach_replica(&mut server)
        .send_commands(&mut server, command)
        .run_transcript("FUNCTION LIST => [[library_name l...");
}

/// The loop's length makes the interrupt check run directly after the library's code has failed.
#[test]
fn load_timeout_leaves_loaded_functions_working() {
    run_transcript(
        r##"
        FUNCTION LOAD "#!lua name=good\nredis.register_function('f', function() return redis.call('exists', 'k') end)" => good
        FUNCTION LOAD "#!lua name=x\nwhile true do end" => -ERR Error registering functions...
        FUNCTION LOAD "#!lua name=x\nfor i=1,974 do end ('a'):rep(3000):find('.-.-.-.-b')" => -ERR Error registering functions...
        FCALL f 0 => 0
        "##,
    );
}
