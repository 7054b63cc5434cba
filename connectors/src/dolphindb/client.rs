//! One logged-in connection, which runs scripts and calls functions.

use std::io;
use std::time::Duration;

use drover_common::{Error, Result, Secret};
use tokio::io::{AsyncWriteExt, BufStream};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::login;
use super::reply::{self, Object, Reply};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// No flags, cancellable, and the priority and parallelism that the makers' clients ask for.
const REQUEST_OPTIONS: &str = "0_1_4_64";
/// How a node says that it is starting, shutting down (S00005), out of connections (S00006), or without a leader.
const RETRYABLE_FAULTS: [&str; 6] =
    ["<NotLeader>", "<DataNodeNotAvail>", "<DataNodeNotReady>", NOT_INITIALIZED, "S00005", "S00006"];
const NOT_INITIALIZED: &str = "isn't initialized yet";

pub fn is_retryable(message: &str) -> bool {
    RETRYABLE_FAULTS.iter().any(|fault| message.contains(fault))
}

#[derive(Clone, Debug)]
pub struct Server {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Secret,
    /// For one request and its reply.
    pub timeout: Duration,
}

/// The result of a request that reached the server, or its error message.
pub type Answer = std::result::Result<Object, String>;

pub struct Client {
    stream: BufStream<TcpStream>,
    address: String,
    pub timeout: Duration,
    pub session: u64,
}

impl Client {
    pub async fn connect(server: &Server) -> Result<Self> {
        let address = format!("DolphinDB at {}:{}", server.host, server.port);
        let connecting = async {
            let stream = open(server).await.map_err(|error| Error::transient(format!("{address}: {error}")))?;
            let mut client = Self { stream, address: address.clone(), timeout: Duration::MAX, session: 0 };
            client.request("connect\n", &[]).await?.map_err(|message| client.refusal(&message))?;
            login::log_in(&mut client, server).await?;
            // An old server lacks the function.
            if client.call("isNodeInitialized", &[]).await? == Ok(Object::Integer(0)) {
                return Err(client.refusal(&format!("the node {NOT_INITIALIZED}")));
            }
            Ok(Self { timeout: server.timeout, ..client })
        };
        let no_answer = |_| Error::transient(format!("{address}: no answer within {LOGIN_TIMEOUT:?}"));
        timeout(LOGIN_TIMEOUT, connecting).await.map_err(no_answer)?
    }

    pub async fn run(&mut self, script: &str) -> Result<Object> {
        self.try_run(script).await?.map_err(|message| self.refusal(&message))
    }

    pub async fn try_run(&mut self, script: &str) -> Result<Answer> {
        self.request(&format!("script\n{script}"), &[]).await
    }

    /// `function` is a name, or any one-line expression that gives a function. The arguments are encoded objects.
    pub async fn call(&mut self, function: &str, arguments: &[&[u8]]) -> Result<Answer> {
        self.request(&format!("function\n{function}\n{}\n1", arguments.len()), arguments).await
    }

    pub fn refusal(&self, message: &str) -> Error {
        if is_retryable(message) { Error::transient(message) } else { Error::user(message) }.context(&self.address)
    }

    async fn request(&mut self, command: &str, arguments: &[&[u8]]) -> Result<Answer> {
        let head = format!("API {} {} / {REQUEST_OPTIONS}\n{command}", self.session, command.len());
        let exchange = async {
            for part in [head.as_bytes()].iter().chain(arguments) {
                self.stream.write_all(part).await?;
            }
            self.stream.flush().await?;
            reply::read(&mut self.stream).await
        };
        let error = match timeout(self.timeout, exchange).await {
            Ok(Ok(Reply { session, outcome })) => {
                if self.session == 0 {
                    self.session = session;
                }
                return Ok(outcome);
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                Error::user(format!("{error}; check host and port"))
            }
            Ok(Err(error)) => Error::transient(error),
            Err(_) => Error::transient(format!("no reply within {:?}; writeTimeout sets this limit", self.timeout)),
        };
        Err(error.context(&self.address))
    }
}

async fn open(server: &Server) -> io::Result<BufStream<TcpStream>> {
    let stream = TcpStream::connect((server.host.as_str(), server.port)).await?;
    stream.set_nodelay(true)?;
    // A write may take minutes, so only probes can tell a slow server from one that is gone.
    let probes = socket2::TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    socket2::SockRef::from(&stream).set_tcp_keepalive(&probes)?;
    Ok(BufStream::new(stream))
}
