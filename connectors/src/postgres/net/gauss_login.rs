//! GaussDB's own logins: sha256, md5_sha256 and SM3. Its request 10 is not PostgreSQL's SASL.

use std::num::NonZeroU32;

use aws_lc_rs::{digest, hmac, pbkdf2};
use bytes::{Buf, BufMut, BytesMut};
use drover_common::{Error, Result};
use drover_connector_api::sql::socket::Stream;
use md5::{Digest, Md5};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::message::frontend;
use sm3::Sm3;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Endpoint;
use super::fault::lost;
use super::login::{Protocol, startup_message};

/// Only from 3.51 does the server say how often it hashed the password.
const PROTOCOL: u32 = 3 << 16 | 51;
const SHA256: i32 = 10;
const MD5_SHA256: i32 = 11;
const SM3: i32 = 13;
/// An md5_sha256 request carries no count, so the method works only with the server's default.
const MD5_SHA256_ROUNDS: u32 = 10_000;
/// How a stored password, all of which that method hashes, ends in that count.
const STORED_ROUNDS: &[u8] = b"ecdfecefade";
/// A hundred times the server's default, and under a second's work.
const MOST_ROUNDS: u32 = 1_000_000;
const LONGEST_MESSAGE: u32 = 16 * 1024;

/// Answers what only GaussDB asks. Returns the server's next message, from which the driver can go on.
pub(super) async fn start(stream: &mut Box<dyn Stream>, endpoint: &Endpoint, protocol: Protocol) -> Result<BytesMut> {
    let mut startup = startup_message(endpoint, protocol)?;
    (&mut startup[4..8]).put_u32(PROTOCOL);
    let message = exchange(stream, &startup).await?;
    let mut request = &message[5..];
    match (message[0], request.try_get_i32()) {
        (b'R', Ok(code @ (SHA256 | MD5_SHA256 | SM3))) => {
            let proof = prove(code, request, &endpoint.user, endpoint.password.expose().as_bytes())?;
            let mut reply = BytesMut::new();
            frontend::password_message(proof.as_bytes(), &mut reply).map_err(Error::user)?;
            exchange(stream, &reply).await
        }
        (b'v', _) => Err(Error::user("this is PostgreSQL, not GaussDB: use postgresqlreader or postgresqlwriter")),
        _ => Ok(message),
    }
}

/// Whether the body of a server's first login request is one that only GaussDB sends.
pub fn is_request(mut body: &[u8]) -> bool {
    match body.try_get_i32() {
        // PostgreSQL's request of that number goes on with the name of a mechanism.
        Ok(SHA256) => body.first() == Some(&0),
        code => matches!(code, Ok(MD5_SHA256 | SM3)),
    }
}

async fn exchange(stream: &mut Box<dyn Stream>, request: &[u8]) -> Result<BytesMut> {
    stream.write_all(request).await.map_err(lost)?;
    stream.flush().await.map_err(lost)?;
    let mut message = BytesMut::zeroed(5);
    stream.read_exact(&mut message).await.map_err(lost)?;
    let length = (&message[1..]).get_u32();
    if !(4..=LONGEST_MESSAGE).contains(&length) {
        return Err(Error::user("what listens there does not speak GaussDB's protocol"));
    }
    message.resize(1 + length as usize, 0);
    stream.read_exact(&mut message[5..]).await.map_err(lost)?;
    Ok(message)
}

fn prove(code: i32, request: &[u8], user: &str, password: &[u8]) -> Result<String> {
    const STORED_AS_MD5: [u8; 4] = [0, 0, 0, 1];
    let unknown = || Error::user("the server asks for a kind of login that Drover does not know");
    if code == MD5_SHA256 {
        let (salt, nonce) = request.split_at_checked(64).ok_or_else(unknown)?;
        let keys = Keys::derive(password, salt, MD5_SHA256_ROUNDS)?;
        let stored = hex::encode(digest::digest(&digest::SHA256, keys.client.as_ref()));
        let secret = [salt, hex::encode(keys.server).as_bytes(), stored.as_bytes(), STORED_ROUNDS, nonce].concat();
        return Ok(format!("md5{}", hex::encode(Md5::digest(secret))));
    }
    let (stored_as, request) = request.split_first_chunk().ok_or_else(unknown)?;
    if *stored_as == STORED_AS_MD5 {
        return Ok(md5_hash(user.as_bytes(), password, *request.first_chunk().ok_or_else(unknown)?));
    }
    let (salt, request) = request.split_at_checked(64).ok_or_else(unknown)?;
    let (token, mut request) = request.split_at_checked(8).ok_or_else(unknown)?;
    let client = Keys::derive(password, salt, request.try_get_u32().map_err(|_| unknown())?)?.client;
    let stored = match code {
        SM3 => Sm3::digest(client).to_vec(),
        _ => digest::digest(&digest::SHA256, client.as_ref()).as_ref().to_vec(),
    };
    let signature = sign(&stored, &hex::decode(token).map_err(|_| unknown())?);
    Ok(hex::encode(signature.as_ref().iter().zip(client.as_ref()).map(|(a, b)| a ^ b).collect::<Vec<u8>>()))
}

struct Keys {
    client: hmac::Tag,
    server: hmac::Tag,
}

impl Keys {
    fn derive(password: &[u8], hex_salt: &[u8], rounds: u32) -> Result<Self> {
        let salt = hex::decode(hex_salt).map_err(|_| Error::user("the server's login request is malformed"))?;
        let rounds = NonZeroU32::new(rounds).filter(|_| rounds <= MOST_ROUNDS).ok_or_else(|| {
            Error::user(format!("the server's auth_iteration_count is {rounds}; the limit is {MOST_ROUNDS}"))
        })?;
        let mut salted = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA1, rounds, &salt, password, &mut salted);
        // The server spells it so.
        Ok(Self { client: sign(&salted, b"Client Key"), server: sign(&salted, b"Sever Key") })
    }
}

fn sign(key: &[u8], message: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message)
}
