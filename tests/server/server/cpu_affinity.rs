//! The CPU affinity of the threads. Other Ringside processes may reserve cores while these tests run.

use std::thread;

use ringside::sys::affinity::{CoreReservation, get_allowed_cpus, read_core_id, set_thread_affinity};
use ringside::sys::namespace::unshare_network_namespace;

use crate::support::{ServerBuilder, ServerProcess};

fn get_thread_cpus(server: &ServerProcess, thread: &str) -> String {
    server.get_thread_status(thread, "Cpus_allowed_list")
}

fn get_pinned_cpu(server: &ServerProcess) -> Option<usize> {
    server.read_log().lines().find_map(|line| line.split_once("pinned to CPU ")?.1.parse().ok())
}

/// One test, because the parts would interfere with each other's core reservations.
#[test]
fn servers_use_the_listed_cpus_or_an_unreserved_core() {
    let cpus: Vec<usize> = get_allowed_cpus().unwrap().into_iter().take(2).collect();
    set_thread_affinity(&cpus).unwrap();
    let (first, last) = (cpus[0].to_string(), cpus[cpus.len() - 1].to_string());
    let unpinned = get_thread_cpus(&ServerBuilder::new().start(), "ringside");

    let cpus_in_order = format!("{last},{first}");
    let named = ServerBuilder::new()
        .with_arguments(&["--server-cpulist", &cpus_in_order, "--bio-cpulist", &first])
        .start();
    assert_eq!((get_thread_cpus(&named, "ringside"), get_thread_cpus(&named, "freer")), (last, first));

    let threaded = ServerBuilder::new()
        .with_arguments(&["--server-cpulist", &cpus_in_order, "--io-threads", "3"])
        .start();
    let affinities = ["ringside", "io-1", "io-2"].map(|thread| get_thread_cpus(&threaded, thread));
    assert_eq!(affinities.join(","), format!("{cpus_in_order},{}", cpus[0]));
    drop(threaded);

    let mut servers = vec![named];
    servers
        .extend(cpus.iter().map(|_| ServerBuilder::new().with_arguments(&["--server-cpulist", ""]).start()));
    let mut cores = Vec::new();
    for server in &servers {
        let (core, freer) = (get_thread_cpus(server, "ringside"), get_thread_cpus(server, "freer"));
        let Some(cpu) = get_pinned_cpu(server) else {
            assert_eq!((&core, &freer), (&unpinned, &unpinned));
            continue;
        };
        assert_eq!(core, cpu.to_string());
        assert_eq!(freer, cpus.iter().find(|&&other| other != cpu).unwrap_or(&cpu).to_string());
        assert!(!cores.contains(&read_core_id(cpu)), "two servers are on the core of CPU {cpu}");
        cores.push(read_core_id(cpu));
    }
    assert_eq!(get_pinned_cpu(servers.last().unwrap()), None);
    if CoreReservation::is_host_namespace() {
        assert!(cpus.iter().all(|&cpu| CoreReservation::try_acquire(cpu).is_none()), "a core was left free");
    } else {
        assert_eq!(cores.len(), 1, "only the server with named CPUs is pinned in a container");
    }
}

#[test]
fn unavailable_cpu_is_ignored_with_a_warning() {
    for setting in ["server-cpulist", "bio-cpulist"] {
        let server = ServerBuilder::new().with_arguments(&[&format!("--{setting}"), "1023"]).start();
        assert!(server.read_log().contains(&format!("# {setting}: ignoring the CPUs [1023]")));
        assert_eq!(get_pinned_cpu(&server), None);
    }
}

#[test]
#[ignore = "needs root"]
fn server_in_its_own_network_namespace_is_pinned_only_on_request() {
    let builder = ServerBuilder::new().with_extra_flags("--port 0 --unixsocket socket");
    let isolated = thread::spawn(move || {
        unshare_network_namespace().unwrap();
        assert_eq!(get_pinned_cpu(&builder.clone().with_arguments(&["--server-cpulist", ""]).start()), None);
        let cpu = get_allowed_cpus().unwrap()[0];
        assert_eq!(
            get_pinned_cpu(&builder.with_extra_flags(&format!("--server-cpulist {cpu}")).start()),
            Some(cpu)
        );
    });
    isolated.join().unwrap();
}
