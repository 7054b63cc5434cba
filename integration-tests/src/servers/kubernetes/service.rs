//! What a Service does: it gives each connection to the next of its ready pods.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// The ports of the ready pods.
pub type Endpoints = Arc<Mutex<Vec<u16>>>;

pub fn serve(port: u16) -> Endpoints {
    let (listener, endpoints) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), Endpoints::default());
    let ready = endpoints.clone();
    thread::spawn(move || {
        for (turn, caller) in listener.incoming().flatten().enumerate() {
            let ports = ready.lock().unwrap().clone();
            let Some(&port) = ports.iter().cycle().nth(turn) else { continue };
            let Ok(pod) = TcpStream::connect(("127.0.0.1", port)) else { continue };
            relay(caller.try_clone().unwrap(), pod.try_clone().unwrap());
            relay(pod, caller);
        }
    });
    endpoints
}

fn relay(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || {
        let _ = to.set_nodelay(true);
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}
