//! For any workload, the AOF yields the same data when it is replayed later and with other settings. So does a replica,
//! which receives the effects late and serves reads meanwhile. During the run keys expire, clients block and are
//! served, and jobs end in any order.

use ringside::command_api::RegisteredCommand;

use super::requests::{RequestGenerator, send_requests};
use crate::support::TestEngine;
use crate::support::dataset::{append_to_aof, dump_dataset, restart_from_aof};
use crate::support::primary::MockPrimary;

fn propagate_effects(
    server: &mut TestEngine,
    aof: &mut Vec<u8>,
    primary: &mut MockPrimary,
    replica: &mut TestEngine,
) {
    let effects = server.engine.take_effects();
    append_to_aof(aof, &effects);
    if !effects.is_empty() {
        primary.send_batch(replica, effects);
    }
    assert_eq!(
        replica.get_info_field("replication_stopped"),
        "0",
        "{}",
        replica.run_command("info", "INFO replication")
    );
}

fn run_simulation(seed: u64) {
    let (mut server, mut aof) = (TestEngine::default(), Vec::new());
    server.run_transcript("CONFIG SET worker-threshold-us 0 stream-node-max-entries 2").engine.take_effects();
    let mut requests = RequestGenerator::new(&mut server, seed);
    let mut replica = TestEngine::default();
    replica.run_transcript("CONFIG SET worker-threshold-us 0");
    let mut primary = MockPrimary::attach_replica(&mut replica);
    for round in 0..20 {
        server.are_workers_stalled = true;
        for _ in 0..400 {
            let (name, count) =
                (requests.rng.u8(..6).to_string(), 1 + usize::from(requests.rng.u8(..10) == 0));
            let generated: Vec<_> = (0..count)
                .map(|_| {
                    requests
                        .generate_request(|command| !command.is_cacheable() || command.name == "pfcount")
                        .1
                })
                .collect();
            send_requests(&mut server, &name, count == 1, &generated);
            let pause_ms = requests.rng.u64(..3);
            server.run_for_ms(pause_ms);
            requests.elapsed_ms += pause_ms;
            replica.send_args("", requests.generate_request(RegisteredCommand::is_cacheable).1.iter());
            replica.run_for_ms(pause_ms);
            if requests.rng.u8(..20) == 0 {
                propagate_effects(&mut server, &mut aof, &mut primary, &mut replica);
            }
            if requests.rng.bool() {
                server.run_job(requests.rng.usize(..));
            }
        }
        // Long enough for every backlog of blocking commands to time out.
        server.are_workers_stalled = false;
        server.run_for_ms(500);
        requests.elapsed_ms += 500;
        replica.run_for_ms(500);
        propagate_effects(&mut server, &mut aof, &mut primary, &mut replica);
        replica.take_replies("");
        let expected = dump_dataset(&mut server);
        for actual in
            [dump_dataset(&mut restart_from_aof(&aof, requests.elapsed_ms)), dump_dataset(&mut replica)]
        {
            let differences: Vec<_> = expected.symmetric_difference(&actual).collect();
            assert!(differences.is_empty(), "seed {seed}, round {round}: {differences:#?}");
        }
    }
    assert!(server.get_info_field("expired_keys").parse::<usize>().unwrap() > 10);
}

#[test]
fn aof_replay_and_replica_match_the_primary() {
    (0..crate::support::get_seed_count(3)).for_each(run_simulation);
}
