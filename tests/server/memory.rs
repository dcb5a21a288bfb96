//! Non-data memory evicts no key, and a script's peak memory stays near its live data size.

use crate::support::{
    Client, ServerBuilder, ServerProcess, declare_backend_tests, encode_bulk, run_on_backend, wait_until,
};

fn run_script(client: &mut Client, script: &str) {
    assert_eq!(client.run_command(&format!("EVAL \"{script}\" 0")), "$-1");
}

fn limit_memory(client: &mut Client, spare_bytes: usize, policy: &str) {
    let limit_bytes = client.get_info_field("used_memory").parse::<usize>().unwrap() + spare_bytes;
    assert_eq!(
        client.run_command(&format!("CONFIG SET maxmemory {limit_bytes} maxmemory-policy {policy}")),
        "+OK"
    );
}

fn get_peak_resident_mb(server: &ServerProcess) -> usize {
    server.get_thread_status("ringside", "VmHWM").trim_end_matches(" kB").parse::<usize>().unwrap() / 1024
}

fn unread_replies_evict_no_key(backend: &str) {
    run_on_backend(backend, |builder| {
        let server = builder.with_extra_flags("--save").start();
        let mut writer = server.connect();
        run_script(&mut writer, "for i = 1, 1000 do redis.call('set', 'k' .. i, string.rep('x', 8192)) end");
        limit_memory(&mut writer, 16 << 20, "allkeys-lru");
        let mut readers: Vec<Client> = (0..100).map(|_| server.connect()).collect();
        readers.iter().for_each(|reader| reader.write_bytes(&b"GET k1\r\n".repeat(900)));
        server.wait_until_asleep();
        assert_eq!([writer.run_command("SET new 1"), writer.run_command("DBSIZE")], ["+OK", ":1001"]);

        let reply = encode_bulk(&[b'x'; 8192]);
        (0..900).for_each(|_| readers[0].expect_bytes(&reply));
        readers.clear();
        wait_until(|| {
            writer.run_command("SET new 2") == "+OK" && writer.get_info_field("connected_clients") == "1"
        });
        assert_eq!(
            [writer.get_info_field("evicted_keys"), writer.get_info_field("evicted_clients")],
            ["0", "0"]
        );
    });
}

#[test]
fn temporary_memory_of_a_job_evicts_no_key_and_rejects_no_write() {
    let server = ServerBuilder::new().with_extra_flags("--save").start();
    let (mut sorter, mut writer) = (server.connect(), server.connect());
    run_script(&mut writer, "for i = 1, 500000 do redis.call('rpush', 'list', i * 7919 % 500009) end");
    run_script(&mut writer, "for i = 1, 10000 do redis.call('set', i, i) end");
    for policy in ["allkeys-lru", "noeviction"] {
        limit_memory(&mut writer, 3 << 20, policy);
        let job_count = writer.get_info_field("worker_jobs_started");
        sorter.write_bytes(b"SORT_RO list LIMIT 250000 1\r\n");
        wait_until(|| {
            assert_eq!(writer.run_command("SET 1 1"), "+OK");
            writer.get_info_field("worker_jobs_started") != job_count
                && writer.get_info_field("worker_jobs_running") == "0"
        });
        assert!(sorter.read_reply().parse::<u32>().is_ok());
        assert_eq!(writer.get_info_field("evicted_keys"), "0");
    }
}

#[test]
fn script_frees_the_values_that_it_replaces() {
    let server = ServerBuilder::new().with_extra_flags("--save").start();
    let mut client = server.connect();
    for body in [
        "redis.call('bitop', 'not', 'copy', 'big')",
        "redis.call('flushall') redis.call('setrange', 'big', 3000000, 'x')",
    ] {
        run_script(
            &mut client,
            &format!("redis.call('set', 'big', ('x'):rep(3e6)) for i = 1, 300 do {body} end"),
        );
        let peak_mb = get_peak_resident_mb(&server);
        assert!(peak_mb < 250, "{body} took {peak_mb} MB");
    }
}

declare_backend_tests!(unread_replies_evict_no_key,);
