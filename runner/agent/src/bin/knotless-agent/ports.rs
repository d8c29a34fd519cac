//! Waiting for the run's services, which share its loopback.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

/// The runner asks again, and may have a cancel for us meanwhile.
const MOMENT: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(25);

/// Returns as soon as there is one.
pub fn open_among(ports: &[u16]) -> Vec<u16> {
    let began = Instant::now();
    loop {
        let open: Vec<_> = ports.iter().copied().filter(|port| is_open(*port)).collect();
        if !open.is_empty() || began.elapsed() > MOMENT {
            return open;
        }
        thread::sleep(PAUSE);
    }
}

fn is_open(port: u16) -> bool {
    [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].into_iter().any(|host| {
        // The kernel may pick this very port for our end, and then connects it to itself.
        TcpStream::connect_timeout(&(host, port).into(), MOMENT)
            .is_ok_and(|stream| stream.local_addr().ok() != stream.peer_addr().ok())
    })
}
