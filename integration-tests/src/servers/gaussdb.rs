//! A front that makes PostgreSQL pass for openGauss 5, where no real one can be had.
//!
//! It has openGauss's logins and version, sends a binary COPY's header by itself, and refuses the SQL that openGauss
//! lacks. The vendor's own clients are checked against it.

use std::io;
use std::sync::{Arc, LazyLock};

use aws_lc_rs::{digest, hmac, pbkdf2};
use bytes::{BufMut, BytesMut};
use md5::{Digest, Md5};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use regex::bytes::Regex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::certificates::Certificates;
use super::postgres::{PASSWORD, Postgres, USER};

/// Gives a database what Drover uses of openGauss's own functions and types. The types have no binary form.
pub const EXTENSIONS: &str = "
    create function pgxc_is_committed(xid) returns boolean language sql
      return txid_status($1::text::bigint) = 'committed';
    do $$ declare t text[]; begin
      foreach t slice 1 in array '{{int1,int2},{nvarchar2,text},{blob,text},{smalldatetime,timestamp}}'::text[] loop
        execute format('create type %1$s;
          create function %1$s_in(cstring, oid, int) returns %1$s language internal strict as %3$L;
          create function %1$s_out(%1$s) returns cstring language internal strict as %4$L;
          create type %1$s (input = %1$s_in, output = %1$s_out, like = %2$s)', t[1], t[2],
          (select typinput from pg_type where typname = t[2]), (select typoutput from pg_type where typname = t[2]));
      end loop; end $$;
    create cast (int1 as int2) without function";

/// What came to PostgreSQL after 9.2 and is not in openGauss 5, and what openGauss reserves.
static LACKING: LazyLock<Regex> = LazyLock::new(|| {
    let words = r"txid_status|pg_xact_status|pg_current_xact_id|pg_current_snapshot|pg_current_wal_\w+|on\s+conflict
        |pg_logical_emit_message|pg_stat_archiver|wait_event\w*|row_security_active|attgenerated|attidentity|to_regclass
        |regnamespace|pg_partition_tree|relispartition|indnkeyatts|lateral|with\s+ordinality|overriding\s+system
        |on\s+commit\s+drop|as\s+excluded|format\s+binary|ctid\)?\s*[<>]|set\s+(local\s+)?lock_timeout";
    Regex::new(&format!(r"(?ix-u)\b({words})")).unwrap()
});

#[derive(Clone, Copy, Debug)]
pub enum Login {
    Sha256,
    Md5Sha256,
    Sm3,
    Md5,
}

/// Takes the shared server's user and password, and leads to its databases.
pub struct GaussFront {
    pub port: u16,
}

impl GaussFront {
    /// With certificates it insists on TLS. It lives as long as the process.
    pub fn start(login: Login, certificates: Option<&Certificates>) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, tls, behind) =
            (listener.local_addr().unwrap().port(), certificates.map(acceptor), Postgres::shared().port);
        let accept = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(greet(client, tls.clone(), login, behind));
            }
        };
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(accept)
        });
        Self { port }
    }
}

fn acceptor(certificates: &Certificates) -> TlsAcceptor {
    let certificate = CertificateDer::from_pem_file(certificates.path("server.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(certificates.path("server.key")).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(config.with_single_cert(vec![certificate], key).unwrap()).into()
}

async fn read_body(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut body = vec![0; from.read_u32().await? as usize - 4];
    from.read_exact(&mut body).await?;
    Ok(body)
}

async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>)> {
    Ok((from.read_u8().await?, read_body(from).await?))
}

async fn write(to: &mut (impl AsyncWrite + Unpin), tag: u8, body: &[u8]) -> io::Result<()> {
    to.write_all(&[&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()).await?;
    to.flush().await
}

async fn greet(mut client: TcpStream, tls: Option<TlsAcceptor>, login: Login, behind: u16) -> io::Result<()> {
    const TLS_REQUEST: [u8; 4] = [4, 210, 22, 47];
    client.set_nodelay(true)?;
    let mut startup = read_body(&mut client).await?;
    match (startup == TLS_REQUEST, tls) {
        (true, Some(tls)) => {
            client.write_u8(b'S').await?;
            let mut client = tls.accept(client).await?;
            return serve(read_body(&mut client).await?, client, login, behind).await;
        }
        (true, None) => {
            client.write_u8(b'N').await?;
            startup = read_body(&mut client).await?;
        }
        (false, Some(_)) => {
            return write(&mut client, b'E', b"SFATAL\0C28000\0Mno pg_hba.conf entry, SSL off\0\0").await;
        }
        (false, None) => {}
    }
    serve(startup, client, login, behind).await
}

async fn serve(
    mut startup: Vec<u8>,
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    login: Login,
    behind: u16,
) -> io::Result<()> {
    // Older protocols get another sha256 request, which no client here answers.
    if startup[..4] != [0, 3, 0, 51] {
        return write(&mut client, b'E', b"SFATAL\0C0A000\0Munsupported frontend protocol\0\0").await;
    }
    let (request, proof) = challenge(login);
    write(&mut client, b'R', &request).await?;
    if read(&mut client).await?.1.split(|byte| *byte == 0).next() != Some(proof.as_bytes()) {
        return write(&mut client, b'E', b"SFATAL\0C28P01\0MInvalid username/password,login denied.\0\0").await;
    }
    startup[3] = 0;
    let (from_server, mut to_server) = log_in_behind(&startup, behind).await?.into_split();
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let requests = async {
        loop {
            let (tag, mut body) = read(&mut from_client).await?;
            if let Some(lacking) = LACKING.find(&body).filter(|_| matches!(tag, b'Q' | b'P')) {
                body = [&body[..lacking.start()], b" not in openGauss ", &body[lacking.start()..]].concat();
            }
            write(&mut to_server, tag, &body).await?;
        }
    };
    let replies = async {
        let mut from_server = BufReader::new(from_server);
        loop {
            match read(&mut from_server).await? {
                (b'S', body) if body.starts_with(b"server_version\0") => {
                    write(&mut to_client, b'S', b"server_version\09.2.4\0").await?
                }
                (b'd', body) if body.starts_with(b"PGCOPY\n") => {
                    write(&mut to_client, b'd', &body[..19]).await?;
                    write(&mut to_client, b'd', &body[19..]).await?;
                }
                (tag, body) => write(&mut to_client, tag, &body).await?,
            }
        }
    };
    tokio::select! { ended = requests => ended, ended = replies => ended }
}

/// A login request, and the answer that the password gives.
fn challenge(login: Login) -> (Vec<u8>, String) {
    let (salt, token) = (rand::random::<[u8; 32]>(), rand::random::<[u8; 4]>());
    let sign = |key: &[u8], text: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text).as_ref().to_vec();
    let (rounds, mut salted) = (if matches!(login, Login::Md5Sha256) { 2048 } else { 10_000 }, [0; 32]);
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA1, rounds.try_into().unwrap(), &salt, PASSWORD.as_bytes(), &mut salted);
    let (client_key, salt) = (sign(&salted, b"Client Key"), hex::encode(salt));
    let sha256 = digest::digest(&digest::SHA256, &client_key).as_ref().to_vec();
    let (code, stored_as, stored_key) = match login {
        Login::Md5 => return ([[0, 0, 0, 5], token].concat(), md5_hash(USER.as_bytes(), PASSWORD.as_bytes(), token)),
        Login::Md5Sha256 => {
            let stored = format!("{salt}{}{}", hex::encode(sign(&salted, b"Sever Key")), hex::encode(sha256));
            let proof = hex::encode(Md5::digest([stored.as_bytes(), &token].concat()));
            return ([&[0, 0, 0, 11], salt.as_bytes(), &token].concat(), format!("md5{proof}"));
        }
        Login::Sha256 => (10, 2, sha256),
        Login::Sm3 => (13, 3, sm3::Sm3::digest(&client_key).to_vec()),
    };
    let mut request = vec![0, 0, 0, code, 0, 0, 0, stored_as];
    request.put_slice(format!("{salt}{}", hex::encode(token)).as_bytes());
    request.put_u32(rounds);
    (request, hex::encode(sign(&stored_key, &token).iter().zip(client_key).map(|(a, b)| a ^ b).collect::<Vec<_>>()))
}

/// Leaves the server's "login accepted" unread.
async fn log_in_behind(startup: &[u8], port: u16) -> io::Result<TcpStream> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    server.set_nodelay(true)?;
    server.write_all(&[&(startup.len() as u32 + 4).to_be_bytes(), startup].concat()).await?;
    read(&mut server).await?;
    let (mut scram, mut message) =
        (ScramSha256::new(PASSWORD.as_bytes(), ChannelBinding::unsupported()), BytesMut::new());
    frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut message)?;
    server.write_all(&message).await?;
    scram.update(&read(&mut server).await?.1[4..])?;
    write(&mut server, b'p', scram.message()).await?;
    read(&mut server).await?;
    Ok(server)
}
