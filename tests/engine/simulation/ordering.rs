//! With every eligible command offloaded to a worker, and jobs ending in any order, execution is still equivalent to
//! that of a single thread.
//!
//! A reference server, which uses no worker, gets each request when the first server replies to it. Their replies,
//! effects and data must be equal.

use ringside::command_api::RegisteredCommand;
use ringside::command_api::flags::{BLOCKING, NOT_CACHEABLE};

use super::requests::{Args, RequestGenerator, send_requests};
use crate::support::dataset::dump_dataset;
use crate::support::{TestEngine, Value};

const CLIENT_COUNT: usize = 8;

struct PendingRequest {
    name: String,
    requests: Vec<Args>,
    is_standalone: bool,
    /// Its reply may validly differ.
    is_volatile: bool,
    replies: Vec<Value>,
}

/// Excludes `SPOP`, which is random, and `KEYS`, whose reply is as of its start and has its own test.
fn is_deterministic(command: &RegisteredCommand) -> bool {
    !["spop", "keys"].contains(&command.name)
}

fn run_simulation(seed: u64) {
    let [mut server, mut reference, mut replica] = [(); 3].map(|()| TestEngine::default());
    server.run_transcript("CONFIG SET worker-threshold-us 0").engine.take_effects();
    reference.run_transcript("CONFIG SET worker-threshold-us 1000000000");
    let (mut requests, mut pending) =
        (RequestGenerator::new(&mut server, seed), Vec::<PendingRequest>::new());
    for step in 0..6000 {
        server.are_workers_stalled = true;
        let name = requests.rng.usize(..CLIENT_COUNT).to_string();
        if step % 500 >= 450 || pending.iter().any(|other| other.name == name) {
            server.run_job(requests.rng.usize(..));
        } else {
            let count = if requests.rng.u8(..10) == 0 { 2 } else { 1 };
            let generated: Vec<_> = (0..count).map(|_| requests.generate_request(is_deterministic)).collect();
            let is_standalone = count == 1 && !generated[0].0.has_flag(BLOCKING);
            let is_volatile = generated.iter().any(|(command, _)| command.has_flag(NOT_CACHEABLE));
            let args: Vec<_> = generated.into_iter().map(|(_, args)| args).collect();
            send_requests(&mut server, &name, is_standalone, &args);
            pending.push(PendingRequest {
                name,
                requests: args,
                is_standalone,
                is_volatile,
                replies: Vec::new(),
            });
        }
        server.run_until_idle();
        // The client whose job has ended comes first, then the clients that waited for it, in arrival order.
        let first =
            server.take_output_order().first().and_then(|name| pending.iter().position(|p| p.name == *name));
        let order: Vec<_> =
            first.into_iter().chain((0..pending.len()).filter(|&index| Some(index) != first)).collect();
        for &index in &order {
            let PendingRequest { name, requests, is_standalone, is_volatile, replies } = &mut pending[index];
            replies.extend(server.take_replies(name));
            if replies.len() == if *is_standalone { 1 } else { requests.len() + 2 } {
                send_requests(&mut reference, "one", *is_standalone, &*requests);
                reference.run_until_idle();
                let (expected, request) = (
                    reference.take_replies("one"),
                    String::from_utf8_lossy(&requests[0].join(&b' ')).into_owned(),
                );
                assert!(
                    *is_volatile || *replies == expected,
                    "seed {seed}, step {step}: {request} got {replies:?}, not {expected:?}"
                );
                name.clear();
            }
        }
        pending.retain(|pending| !pending.name.is_empty());
        if step % 500 == 499 {
            assert!(pending.is_empty(), "seed {seed}, step {step}: a request is still pending");
            server.are_workers_stalled = false;
            server.engine.take_effects().iter().for_each(|effect| replica.send_args("log", effect.iter()));
            replica.run_until_idle();
            for (other, name) in [(&mut reference, "the reference"), (&mut replica, "the replica")] {
                let (actual, expected_dataset) = (dump_dataset(&mut server), dump_dataset(other));
                let differences: Vec<_> = actual.symmetric_difference(&expected_dataset).collect();
                assert!(differences.is_empty(), "seed {seed}, step {step}, against {name}: {differences:#?}");
            }
            [&mut server, &mut reference, &mut replica].into_iter().for_each(|server| server.run_for_ms(700));
            requests.elapsed_ms += 700;
        }
    }
    assert!(server.get_info_field("worker_jobs_started").parse::<usize>().unwrap() > 300);
}

#[test]
fn offloaded_execution_matches_single_threaded_execution() {
    (0..crate::support::get_seed_count(3)).for_each(run_simulation);
}
