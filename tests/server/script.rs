//! Scripts that exceed `busy-reply-threshold`, and the persistence of functions.

use rustix::process::Signal;

use crate::support::{
    Client, ServerBuilder, ServerProcess, declare_backend_tests, run_on_backend, wait_until,
};

const LOW_BUSY_THRESHOLD: &str = "--busy-reply-threshold 10";

fn wait_until_busy(client: &mut Client) {
    wait_until(|| client.run_command("PING").starts_with("-BUSY"));
}

fn load_library(client: &mut Client, name: &str) {
    let code =
        format!("#!lua name={name}\\nredis.register_function('{name}', function() return '{name}' end)");
    assert_eq!(client.run_command(&format!("FUNCTION LOAD \"{code}\"")), name);
}

fn start_script(caller: &Client, server: &ServerProcess, requests: &str) -> Client {
    let count_warnings = || server.read_log().matches("busy-reply-threshold").count();
    let before = count_warnings();
    caller.write_bytes(requests.as_bytes());
    wait_until(|| count_warnings() > before);
    let mut other = server.connect();
    wait_until_busy(&mut other);
    other
}

fn busy_script_can_be_killed_even_if_it_catches_errors(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.with_extra_flags(LOW_BUSY_THRESHOLD).start();
        let mut caller = server.connect();
        for protected_call in
            ["pcall(spin)", "xpcall(spin, spin)", "coroutine.resume(coroutine.create(spin))"]
        {
            let script =
                format!("local function spin() while true do end end while true do {protected_call} end");
            let mut other = start_script(&caller, &server, &format!("EVAL '{script}' 0\r\nECHO before\r\n"));
            caller.write_bytes(b"ECHO during\r\n");
            assert!(other.run_command("FUNCTION KILL").starts_with("-BUSY"));
            assert_eq!(other.run_command("SCRIPT KILL"), "+OK");
            assert!(caller.read_reply().starts_with("-ERR Script killed by user"));
            assert_eq!([caller.read_reply(), caller.read_reply()], ["before", "during"]);
            assert!(other.run_command("SCRIPT KILL").starts_with("-NOTBUSY"));
        }
    });
}

fn request_that_arrives_with_a_busy_script_gets_a_reply(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.with_extra_flags(LOW_BUSY_THRESHOLD).start();
        for is_script_first in [true, false] {
            let (mut caller, mut other) = (server.connect(), server.connect());
            assert_eq!([caller.run_command("PING"), other.run_command("PING")], ["+PONG"; 2]);
            let mut requests = [(&caller, "EVAL 'while true do end' 0\r\n"), (&other, "PING\r\n")];
            requests.rotate_left(usize::from(!is_script_first));
            server.send_signal(Signal::STOP);
            requests.iter().for_each(|(client, request)| client.write_bytes(request.as_bytes()));
            server.send_signal(Signal::CONT);
            other.read_reply();
            wait_until_busy(&mut other);
            assert_eq!(other.run_command("SCRIPT KILL"), "+OK");
            assert!(caller.read_reply().starts_with("-ERR Script killed"));
        }
    });
}

fn partial_script_effects_do_not_survive_a_shutdown(backend: &str) {
    run_on_backend(backend, |builder| {
        let mut server = builder.with_extra_flags(LOW_BUSY_THRESHOLD).start();
        let mut caller = server.connect();
        assert_eq!(caller.run_command("SET k before"), "+OK");
        let script = "EVAL \"redis.call('set', 'k', 'half') while true do end\" 0\r\n";
        let mut other = start_script(&caller, &server, script);
        assert!(other.run_command("SCRIPT KILL").starts_with("-UNKILLABLE"));
        assert!(other.run_command("SHUTDOWN").starts_with("-BUSY"));
        other.write_bytes(b"SHUTDOWN NOSAVE\r\n");
        assert!(server.wait_for_exit().success());
        assert_eq!(builder.start().connect().run_command("GET k"), "before");
    });
}

#[test]
fn script_waits_for_a_job_on_an_undeclared_key() {
    let server = ServerBuilder::new().start();
    let (mut slow, mut other) = (server.connect(), server.connect());
    let populate_command = "EVAL \"for i = 1, 200000 do redis.call('sadd', 's', 'm' .. i) end\" 0";
    assert_eq!(other.run_command(populate_command), "$-1");
    for round in 1..=3 {
        slow.write_bytes(format!("SUNIONSTORE u{round} s s\r\n").as_bytes());
        wait_until(|| other.get_info_field("worker_jobs_started") == round.to_string());
        assert_eq!(
            other.run_command(&format!("EVAL \"return redis.call('scard', 'u{round}')\" 0")),
            ":200000"
        );
        assert_eq!(slow.read_reply(), ":200000");
    }
}

#[test]
fn functions_persist_in_the_aof_its_base_and_the_dump() {
    let builder = ServerBuilder::new();
    {
        let server = builder.start();
        let mut client = server.connect();
        ["based", "deleted"].into_iter().for_each(|name| load_library(&mut client, name));
        client.run_command("BGREWRITEAOF");
        wait_until(|| {
            client.get_info_field("aof_rewrites") == "1"
                && client.get_info_field("aof_rewrite_in_progress") == "0"
        });
        load_library(&mut client, "logged");
        assert_eq!(client.run_command("FUNCTION DELETE deleted"), "+OK");
    }
    for flags in ["", "--appendonly no"] {
        let server = builder.with_extra_flags(flags).start();
        let mut client = server.connect();
        let replies =
            ["based", "logged", "deleted"].map(|name| client.run_command(&format!("FCALL {name} 0")));
        assert_eq!(replies, ["based", "logged", "-ERR Function not found"]);
        assert_eq!(client.run_command("SAVE"), "+OK");
    }
}

#[test]
fn long_library_calls_and_trees_of_coroutines_can_be_killed() {
    let server = ServerBuilder::new().with_extra_flags(LOW_BUSY_THRESHOLD).start();
    let mut caller = server.connect();
    for script in [
        "string.find(('a'):rep(40), ('a*'):rep(40) .. 'b')",
        "string.gsub(('('):rep(1e6), '%b()', '')",
        "table.insert({}, -2^31, 1)",
        "local t = {} for i = 1, 40 do t = {t, t} end return cjson.encode(t)",
        "local t = {} for i = 1, 40 do t = {t, t} end return t",
        "local function f(n) if n > 0 then for i = 1, 9 do coroutine.wrap(f)(n - 1) end end end f(30)",
    ] {
        let mut other = start_script(&caller, &server, &format!("EVAL \"{script}\" 0\r\n"));
        assert_eq!(other.run_command("SCRIPT KILL"), "+OK");
        assert!(caller.read_reply().starts_with("-ERR Script killed by user"), "{script}");
    }
}

#[test]
fn peak_memory_of_a_script_stays_near_its_live_data() {
    for script in [
        "redis.call('SETRANGE', 'big', 3e6, 'x') for i = 1, 300 do redis.call('BITOP', 'NOT', 'copy', 'big') end",
        "local text = string.rep('x', 3e6) for i = 1, 500 do text = text .. 'y' end",
    ] {
        let server = ServerBuilder::new().with_extra_flags("--appendonly no").start();
        assert_eq!(server.connect().run_command(&format!("EVAL \"{script} return 1\" 0")), ":1");
        let peak_kb: usize =
            server.get_thread_status("ringside", "VmHWM").trim_end_matches(" kB").parse().unwrap();
        assert!(peak_kb < 150_000, "{peak_kb} KB were resident for {script}");
    }
}

declare_backend_tests!(
    busy_script_can_be_killed_even_if_it_catches_errors,
    request_that_arrives_with_a_busy_script_gets_a_reply,
    partial_script_effects_do_not_survive_a_shutdown,
);
