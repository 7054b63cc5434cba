//! Opens a connection: the greeting, TLS, and the password.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::rsa::{OAEP_SHA1_MGF1SHA1, OaepPublicEncryptingKey, PublicEncryptingKey};
use drover_common::Error;
use drover_common::retry::{self, Retryable};
use drover_connector_api::sql::socket::{Socket, Stream};
use drover_connector_api::sql::{Host, Login};
use mysql_common::collations::CollationId;
use mysql_common::constants::CapabilityFlags as Can;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest};
use mysql_common::proto::MySerialize;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{ServerName, SubjectPublicKeyInfoDer};
use tokio::io::BufReader;
use tokio_rustls::TlsConnector;

use super::failure::NO_CONNECTION_LEFT;
use super::packets::{BUFFER, LARGEST_PACKET, Packets};
use super::{Client, Failure, Result};
use crate::mysql::address::{Address, Encryption};

/// What `caching_sha2_password` sends when it has yet to see this password, and the request for its key.
const SEND_PASSWORD: [u8; 2] = [1, 4];
const SEND_KEY: [u8; 1] = [2];
/// The same request of `sha256_password`, which always needs the password itself.
const SEND_SHA256_KEY: [u8; 1] = [1];
/// How long a login waits for a connection to come free.
const VACANCY_TIME: Duration = Duration::from_secs(5);
const OLD_TLS: &str = ". For a server that lacks TLS 1.2, sslMode=DISABLED in the URL connects unencrypted";

fn broken(error: Error) -> Failure {
    Failure::Broken(error)
}

impl Client {
    /// Connects to the address's first host. While `may_wait` says so, waits a little for a connection to come free.
    pub async fn connect(address: &Address, login: &Login, may_wait: impl Fn() -> bool) -> drover_common::Result<Self> {
        let host = address.hosts.first().ok_or_else(|| Error::internal("a URL has no host"))?;
        let opened = tokio::time::timeout(address.connect_time, open_when_vacant(address, host, login, may_wait));
        let late = |_| broken(Error::transient(format!("no MySQL server answered in {:?}", address.connect_time)));
        let packets = opened.await.map_err(late).flatten();
        Ok(Self { packets: packets.map_err(|failure| failure.at(format!("connecting to {address}")))?, idle: true })
    }
}

async fn open_when_vacant(
    address: &Address,
    host: &Host,
    login: &Login,
    may_wait: impl Fn() -> bool,
) -> Result<Packets> {
    let (started, longest) = (Instant::now(), VACANCY_TIME.min(address.connect_time / 2));
    let is_full = |failure: &Failure| failure.code().is_some_and(|code| NO_CONNECTION_LEFT.contains(&code));
    (|| open(address, host, login))
        .retry(retry::FAST)
        .when(|failure| is_full(failure) && may_wait() && started.elapsed() < longest)
        .await
}

async fn open(address: &Address, host: &Host, login: &Login) -> Result<Packets> {
    let (socket, _) = Socket::connect(host).await.map_err(|error| broken(Error::transient(error)))?;
    let mut packets = Packets::new(Box::new(socket), host.to_string(), address.patience());
    let greeting = ParseBuf(packets.read().await?).parse::<HandshakePacket>(());
    let greeting = greeting.map_err(|_| Failure::garbled())?.into_owned();
    packets.is_mariadb = greeting.server_version_str().contains("MariaDB");
    packets.session_id = greeting.connection_id();

    let mut wanted = Can::CLIENT_PROTOCOL_41
        | Can::CLIENT_LONG_PASSWORD
        | Can::CLIENT_LONG_FLAG
        | Can::CLIENT_SECURE_CONNECTION
        | Can::CLIENT_PLUGIN_AUTH
        | Can::CLIENT_TRANSACTIONS
        | Can::CLIENT_LOCAL_FILES
        | Can::CLIENT_MULTI_RESULTS;
    wanted.set(Can::CLIENT_MULTI_STATEMENTS, address.allows_several_statements);
    wanted.set(Can::CLIENT_CONNECT_WITH_DB, address.database.is_some());
    wanted.set(Can::CLIENT_SSL, address.encryption != Encryption::Off);
    let shared = wanted & greeting.capabilities();

    let encrypted = shared.contains(Can::CLIENT_SSL);
    if encrypted {
        let connector = TlsConnector::from(Arc::new(address.tls.config().map_err(broken)?));
        let request = SslRequest::new(shared, LARGEST_PACKET as u32, CollationId::UTF8MB4_GENERAL_CI as u8);
        packets.write(&serialized(&request)).await?;
        packets = match packets.upgrade(|stream| encrypt(connector, host, stream)).await {
            Ok(packets) => packets,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Err(broken(Error::user(format!(
                    "TLS failed: {error}; see sslMode and serverSslCert{OLD_TLS}"
                ))));
            }
            Err(error) => return Err(broken(Error::transient(format!("TLS failed: {error}{OLD_TLS}")))),
        };
    } else if address.encryption == Encryption::Required {
        return Err(broken(Error::user("the server does not offer TLS, which the URL asks for")));
    }

    let plugin = match greeting.auth_plugin() {
        Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
        _ => AuthPlugin::MysqlNativePassword,
    };
    let password = Password { text: login.password.expose(), nonce: greeting.nonce() };
    let response = HandshakeResponse::new(
        Some(password.scrambled(&plugin)?),
        greeting.maria_db_server_version_parsed().or(greeting.server_version_parsed()).unwrap_or((8, 0, 0)),
        Some(login.username.as_bytes()),
        address.database.as_deref().map(str::as_bytes),
        Some(plugin),
        shared,
        None,
        LARGEST_PACKET as u32,
    );
    packets.write(&serialized(&response)).await?;
    prove(&mut packets, password, encrypted, address).await?;
    Ok(packets)
}

async fn encrypt(connector: TlsConnector, host: &Host, stream: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
    let name =
        ServerName::try_from(host.name.clone()).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    // rustls reads a few kilobytes at a time.
    Ok(Box::new(connector.connect(name, BufReader::with_capacity(BUFFER, stream)).await?))
}

/// Answers the server until it lets the login in.
async fn prove(packets: &mut Packets, mut password: Password<'_>, encrypted: bool, address: &Address) -> Result<()> {
    let password_or_request = |password: &Password, key_request: [u8; 1]| match (encrypted, address.trusts_sent_key) {
        (true, _) => Ok(password.terminated()),
        (false, true) => Ok(key_request.to_vec()),
        _ => Err(broken(Error::user("this login needs TLS, or allowPublicKeyRetrieval=true in the URL"))),
    };
    loop {
        let answer = match packets.read().await? {
            [0, ..] => return Ok(()),
            switch @ [0xfe, ..] => {
                let request: AuthSwitchRequest = ParseBuf(switch).parse(()).map_err(|_| Failure::garbled())?;
                password.nonce = request.plugin_data().to_vec();
                match request.auth_plugin().as_bytes() {
                    b"sha256_password" if password.text.is_empty() => password.terminated(),
                    b"sha256_password" => password_or_request(&password, SEND_SHA256_KEY)?,
                    _ => password.scrambled(&request.auth_plugin())?,
                }
            }
            request if request == SEND_PASSWORD => password_or_request(&password, SEND_KEY)?,
            [1, _] => continue,
            [1, key @ ..] if address.trusts_sent_key => password.sealed(key).ok_or_else(Failure::garbled)?,
            _ => return Err(Failure::garbled()),
        };
        packets.write(&answer).await?;
    }
}

struct Password<'a> {
    text: &'a str,
    nonce: Vec<u8>,
}

impl Password<'_> {
    fn scrambled(&self, plugin: &AuthPlugin) -> Result<Vec<u8>> {
        if !matches!(plugin, AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password) {
            return Err(broken(Error::user(format!(
                "the server wants a login by {}; Drover has caching_sha2_password, sha256_password and mysql_native_password",
                String::from_utf8_lossy(plugin.as_bytes())
            ))));
        }
        Ok(plugin.gen_data(Some(self.text), &self.nonce).map(|scramble| scramble.to_vec()).unwrap_or_default())
    }

    fn terminated(&self) -> Vec<u8> {
        [self.text.as_bytes(), &[0]].concat()
    }

    /// Mixed with the nonce, and encrypted with the server's RSA key.
    fn sealed(&self, pem: &[u8]) -> Option<Vec<u8>> {
        let key = PublicEncryptingKey::from_der(&SubjectPublicKeyInfoDer::from_pem_slice(pem).ok()?).ok()?;
        let key = OaepPublicEncryptingKey::new(key).ok()?;
        let mixed: Vec<u8> = self.terminated().iter().zip(self.nonce.iter().cycle()).map(|(a, b)| a ^ b).collect();
        let mut sealed = vec![0; key.ciphertext_size()];
        Some(key.encrypt(&OAEP_SHA1_MGF1SHA1, &mixed, &mut sealed, None).ok()?.to_vec())
    }
}

fn serialized(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}
