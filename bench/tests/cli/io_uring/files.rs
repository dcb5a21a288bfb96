//! The files that `run_load` and `sweep` write, and the charts that `report` draws from them.

use tempfile::TempDir;

use crate::support::{FloorServer, read_file, read_json, run_in_directory};

#[test]
fn every_format_counts_all_requests_and_equal_labels_merge() {
    let (floor, directory) = (FloorServer::start_on_tcp(), TempDir::new().unwrap());
    let files = "--json @a.json --hgrm @b.hgrm --hlog @c=d.hlog --interval 50ms";
    run_in_directory(
        &directory,
        &format!("run -p {} -t 2 --no-spin --rate 5000 -n 1234 {files}", floor.get_port()),
    )
    .unwrap();
    assert!(read_file(&directory, "c=d.hlog").matches(",HIST").count() >= 5);

    run_in_directory(&directory, "report -o @page.html @a.json @b.hgrm @c=d.hlog n=2=@a.json n=2=@c=d.hlog")
        .unwrap();
    let page = read_file(&directory, "page.html");
    for row in ["/a.json<td>1,234", "<td>b<td>1,234", "/c=d.hlog<td>1,234", "<td>n=2<td>2,468"] {
        assert!(page.contains(row), "{row}");
    }
    assert_eq!(page.matches("<polyline").count(), 4);
}

#[test]
fn labels_and_titles_are_escaped() {
    let (floor, directory) = (FloorServer::start_on_tcp(), TempDir::new().unwrap());
    run_in_directory(&directory, &format!("run -p {} -n 1 --json @run.json", floor.get_port())).unwrap();
    for name in ["plot.svg", "plot.html"] {
        run_in_directory(
            &directory,
            &format!("report -o @{name} --title '</title><b>' '<b>&\u{1b}'=@run.json"),
        )
        .unwrap();
        let plot = read_file(&directory, name);
        assert!(plot.contains("&lt;b&gt;&amp; ") && !plot.contains("<b>") && !plot.contains("NaN"), "{plot}");
    }
}

#[test]
fn sweep_steps_from_the_first_rate_to_the_last() {
    let (floor, directory) = (FloorServer::start_on_tcp(), TempDir::new().unwrap());
    // With a connection for each request, none can queue and end the sweep early.
    let options = "--from 100 --to 300 --steps 3 -d 100ms --json @sweep.json --plot @sweep.svg";
    run_in_directory(&directory, &format!("sweep -p {} {options}", floor.get_port())).unwrap();
    let sweep = read_json(&directory.path().join("sweep.json"));
    let requests: Vec<_> = sweep["steps"].as_array().unwrap().iter().map(|step| &step["requests"]).collect();
    assert_eq!(requests, [10, 20, 30]);
    assert_eq!(read_file(&directory, "sweep.svg").matches("<circle").count(), 3 * 3);

    run_in_directory(&directory, "report -o @both.svg one=@sweep.json two=@sweep.json").unwrap();
    assert!(read_file(&directory, "both.svg").contains(">two: p99.9<"));
}

#[test]
fn sweep_stops_at_an_unsustained_rate() {
    let (floor, directory) = (FloorServer::start_on_tcp(), TempDir::new().unwrap());
    let options = "-c 1 --from 2000000 --to 3000000 -d 1ms --json @sweep.json";
    run_in_directory(&directory, &format!("sweep -p {} {options}", floor.get_port())).unwrap();
    assert_eq!(read_json(&directory.path().join("sweep.json"))["steps"].as_array().unwrap().len(), 1);
}
