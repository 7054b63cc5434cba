//! One logged-in connection, which runs scripts and calls functions.

use std::io;
use std::num::NonZeroU32;
use std::time::Duration;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drover_common::{Error, Result, Secret};
use tokio::io::{AsyncWriteExt, BufStream};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::reply::{self, Object, Reply};
use super::types::Type;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// No flags, cancellable, and the priority and parallelism that the makers' clients ask for.
const REQUEST_OPTIONS: &str = "0_1_4_64";
const MAX_SCRAM_ITERATIONS: u32 = 10_000_000;
/// How a cluster says that it is starting, or choosing a leader.
const PASSING_FAULTS: [&str; 3] = ["<NotLeader>", "<DataNodeNotAvail>", "<DataNodeNotReady>"];

#[derive(Clone, Debug)]
pub struct Server {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Secret,
    /// For one request and its reply.
    pub timeout: Option<Duration>,
}

/// The result of a request that reached the server, or its error message.
pub type Answer = std::result::Result<Object, String>;

pub struct Client {
    stream: BufStream<TcpStream>,
    address: String,
    timeout: Option<Duration>,
    pub session: u64,
}

impl Client {
    pub async fn connect(server: &Server) -> Result<Self> {
        let address = format!("DolphinDB at {}:{}", server.host, server.port);
        let connecting = async {
            let stream = open(server).await.map_err(|error| Error::transient(format!("{address}: {error}")))?;
            let mut client = Self { stream, address: address.clone(), timeout: None, session: 0 };
            client.request("connect\n", &[]).await?.map_err(|message| client.refusal(&message))?;
            client.log_in(server).await?;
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
        let passing = PASSING_FAULTS.iter().any(|fault| message.contains(fault));
        if passing { Error::transient(message) } else { Error::user(message) }.context(&self.address)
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
        let error = match timeout(self.timeout.unwrap_or(Duration::MAX), exchange).await {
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
            Err(_) => Error::transient("no reply within writeTimeout"),
        };
        Err(error.context(&self.address))
    }

    async fn call_with_texts(&mut self, function: &str, texts: &[&str]) -> Result<Answer> {
        let scalars: Vec<_> =
            texts.iter().map(|text| [&[Type::String as u8, 0], text.as_bytes(), &[0]].concat()).collect();
        self.call(function, &scalars.iter().map(Vec::as_slice).collect::<Vec<_>>()).await
    }

    /// By SCRAM where the server and the account allow it, and else by sending the password.
    async fn log_in(&mut self, server: &Server) -> Result<()> {
        let nonce = BASE64_STANDARD.encode(rand::random::<[u8; 16]>());
        let outcome = match self.call_with_texts("scramClientFirst", &[&server.user, &nonce]).await? {
            Ok(challenge) => self.answer_challenge(server, &nonce, &challenge).await?,
            Err(_) => self.call_with_texts("login", &[&server.user, server.password.expose()]).await?,
        };
        outcome.map(drop).map_err(|message| self.refusal(&format!("cannot log in as {}: {message}", server.user)))
    }

    async fn answer_challenge(&mut self, server: &Server, nonce: &str, challenge: &Object) -> Result<Answer> {
        let [Object::Text(salt), Object::Integer(iterations), Object::Text(nonces)] = challenge.items() else {
            return Ok(Err("its SCRAM challenge is malformed".to_owned()));
        };
        let count = u32::try_from(*iterations).ok().filter(|count| *count <= MAX_SCRAM_ITERATIONS);
        let (Ok(raw_salt), Some(count)) = (BASE64_STANDARD.decode(salt), count.and_then(NonZeroU32::new)) else {
            return Ok(Err("its SCRAM salt or iteration count is out of range".to_owned()));
        };
        let mut salted = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, count, &raw_salt, server.password.expose().as_bytes(), &mut salted);
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes());
        let transcript = format!("n={},r={nonce},r={nonces},s={salt},i={iterations},c=biws,r={nonces}", server.user);
        let client_key = sign(&salted, "Client Key");
        let signature = sign(digest::digest(&digest::SHA256, client_key.as_ref()).as_ref(), &transcript);
        let proof: Vec<u8> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(key, mask)| key ^ mask).collect();
        let proof = BASE64_STANDARD.encode(proof);
        let answer = self.call_with_texts("scramClientFinal", &[&server.user, nonces, &proof]).await?;
        let expected = BASE64_STANDARD.encode(sign(sign(&salted, "Server Key").as_ref(), &transcript));
        // Some servers send no signature, which the makers' clients accept too.
        Ok(answer.and_then(|signature| match signature.text() {
            Some(text) if text.is_empty() || text == expected => Ok(Object::Void),
            _ => Err("the server does not know the password that it accepted".to_owned()),
        }))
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
