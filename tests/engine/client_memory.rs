//! Clients' buffers and `maxmemory-clients`.

use crate::support::{TestEngine, run_transcript};

fn send_without_reading(server: &mut TestEngine, name: &str, count: usize, command: &str) {
    server.get_socket(name).is_stalled = true;
    (0..count).for_each(|_| server.send_command(name, command));
    server.run_until_idle();
}

#[test]
fn small_replies_are_buffered_for_a_client_that_never_reads() {
    let mut server = TestEngine::default();
    send_without_reading(&mut server, "A", 300_000, "INCR n");
    server.run_transcript("GET n => 300000");
}

#[test]
fn largest_consumer_is_throttled_at_the_limit_and_resumes_when_it_reads() {
    let mut server = run_transcript("CONFIG SET maxmemory-clients 4mb \n SETRANGE k 999 x");
    send_without_reading(&mut server, "A", 20_000, "GET k");
    server.run_transcript("wait 5000 \n B: STRLEN k => 1000");
    assert!((4 << 20..8 << 20).contains(&server.get_info_number("mem_clients_normal")));
    server.get_socket("A").is_stalled = false;
    server.run_until_idle();
    assert_eq!((server.take_replies("A").len(), server.get_info_number("evicted_clients")), (20_000, 0));
    assert!(server.get_info_number("mem_clients_normal") < 200_000);
}

#[test]
fn largest_consumer_is_disconnected_if_throttling_does_not_help() {
    for (setup, is_evicted) in [("PING", true), ("CLIENT NO-EVICT on", false)] {
        let mut server =
            run_transcript(&format!("CONFIG SET maxmemory-clients 1mb \n SETRANGE k 9999 x \n A: {setup}"));
        send_without_reading(&mut server, "small", 1, "GET k");
        send_without_reading(&mut server, "A", 200_000, "GET k");
        assert_eq!((server.get_socket("A").is_paused, server.get_socket("A").is_closed), (is_evicted, false));
        server.run_for_ms(1500);
        assert_eq!(
            [server.get_socket("A").is_closed, server.get_socket("small").is_closed],
            [is_evicted, false]
        );
        assert_eq!(server.get_info_number("evicted_clients"), usize::from(is_evicted));
    }
}

#[test]
fn client_info_has_every_field_that_libraries_parse() {
    let mut server = run_transcript("A: MULTI \n A: SET k value \n B: BLPOP queue 0 =>");
    let list = server.run_command("", "CLIENT LIST").to_string();
    let rows: Vec<Vec<_>> = list
        .lines()
        .map(|line| line.split(' ').map(|field| field.split_once('=').unwrap()).collect())
        .collect();
    let names: Vec<_> = rows[0].iter().map(|(name, _)| *name).collect();
    assert_eq!(
        names.join(" "),
        "id addr laddr fd name age idle flags db sub psub ssub multi watch qbuf qbuf-free argv-mem multi-mem \
         rbs rbp obl oll omem tot-mem events cmd user redir resp lib-name lib-ver"
    );
    let get_size = |row: usize, name| -> usize {
        rows[row].iter().find(|field| field.0 == name).unwrap().1.parse().unwrap()
    };
    assert!(get_size(0, "multi-mem") >= "SETkvalue".len() && get_size(1, "argv-mem") >= "BLPOPqueue0".len());
    assert_eq!([get_size(1, "multi-mem"), get_size(0, "omem"), get_size(0, "oll")], [0; 3]);
}
