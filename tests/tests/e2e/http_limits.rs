//! No HTTP client can make the scheduler late or large.

#![cfg(target_os = "linux")]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use lockstep_tests::*;

const GANGS: &str = "/apis/v1/plugins/Coscheduling/gangs";

fn capped_scheduler(lab: &Lab) -> Scheduler {
    let scheduler = lab.scheduler();
    scheduler.cap_memory(256 << 20);
    scheduler
}

/// The server may hang up before it has read everything.
fn send(daemon: &Daemon, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(daemon.url().trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(15))).unwrap();
    _ = stream.write_all(request.as_bytes());
    stream
}

fn status(mut stream: TcpStream) -> Option<String> {
    let mut line = [0; 12];
    stream.read_exact(&mut line).ok()?;
    Some(String::from_utf8_lossy(&line[9..]).into_owned())
}

#[test]
fn a_request_that_is_too_large_is_refused_before_it_has_arrived() {
    let lab = Lab::new();
    let scheduler = capped_scheduler(&lab);
    for (request, expected) in [
        (format!("GET /healthz HTTP/1.1\r\nPadding: {}\r\n\r\n", "x".repeat(60 << 10)), "200"),
        (format!("GET /healthz HTTP/1.1\r\nPadding: {}", "x".repeat(64 << 10)), "431"),
        (format!("GET /healthz HTTP/1.1\r\n{}", "A: b\r\n".repeat(101)), "431"),
        (format!("POST {GANGS} HTTP/1.1\r\nContent-Length: 1000000000000\r\n\r\n"), "413"),
        (format!("POST {GANGS} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nffffffffff\r\n"), "405"),
    ] {
        assert_eq!(status(send(&scheduler, &request)).as_deref(), Some(expected), "{:.60}", request);
    }
}

#[test]
fn gangs_start_and_probes_pass_among_hundreds_of_slow_and_greedy_clients() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    // Long names make the list of gangs a large reply.
    let waiting = gang("waiting", 600).named(&"x".repeat(240)).minimum(601).scheduler("another");
    lab.create_concurrently(&waiting, 8);
    let scheduler = capped_scheduler(&lab);
    assert!(scheduler.get(GANGS).body.len() > 256 << 10);

    let request = format!("GET {GANGS} HTTP/1.1\r\n\r\n");
    let (unfinished, never_read) = ("GET /healthz HT", request.repeat(20));
    let _slow: Vec<_> =
        (0..600).map(|n| send(&scheduler, if n % 2 == 0 { unfinished } else { &never_read })).collect();

    let (address, done, served) = (scheduler.url(), AtomicBool::new(false), AtomicUsize::new(0));
    let greedy = || {
        while let Ok(mut stream) = TcpStream::connect(address.trim_start_matches("http://")) {
            _ = stream.write_all(b"GET /apis/v1/nodes/n-0 HTTP/1.0\r\n\r\n");
            served.fetch_add(usize::from(status(stream).is_some()), Ordering::Relaxed);
            if done.load(Ordering::Relaxed) {
                break;
            }
        }
    };
    std::thread::scope(|scope| {
        // Dropped on a panic too, which ends the clients.
        let scheduler = scheduler;
        for _ in 0..16 {
            scope.spawn(greedy);
        }
        for name in ["a", "b", "c"] {
            lab.create(&gang(name, 8));
            lab.wait_bound(&gang(name, 8));
            assert_eq!(scheduler.get("/healthz").status, 200);
        }
        wait_for("clients to be served", || require(served.load(Ordering::Relaxed) >= 32, &served));
        done.store(true, Ordering::Relaxed);
    });
}
