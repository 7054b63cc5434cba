//! TLS as the JDBC driver's options ask for it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use bytes::BytesMut;
use drover_common::{Error, Result};
use postgres_protocol::message::frontend;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_rustls::TlsConnector;

use super::fault::lost;
use super::socket::{Socket, Stream};
use super::wire::READ_SIZE;
use crate::FileAccess;
use crate::sql::JdbcUrl;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Debug)]
pub struct Tls {
    mode: Mode,
    /// `None` is `~/.postgresql/root.crt` if there is one, else the system's.
    roots: Option<PathBuf>,
    /// A client certificate and its key.
    identity: Option<(PathBuf, PathBuf)>,
    files: FileAccess,
}

impl Tls {
    pub fn read(url: &JdbcUrl, files: &FileAccess) -> Result<Self> {
        let refuse = |why: &str| Err(Error::user(format!("the URL's option {why}")));
        let trusts_any = url.option("sslfactory").is_some_and(|factory| factory.ends_with("NonValidatingFactory"));
        let roots = url.option("sslrootcert");
        let mode = match url.option("sslmode").map(str::to_ascii_lowercase).as_deref() {
            None if url.flag("ssl")? != Some(true) => Mode::Prefer,
            None if trusts_any => Mode::Require,
            Some("disable") => Mode::Disable,
            Some("allow") => Mode::Allow,
            Some("prefer") => Mode::Prefer,
            Some("require") if roots.is_none() => Mode::Require,
            Some("require" | "verify-ca") => Mode::VerifyCa,
            None | Some("verify-full") => Mode::VerifyFull,
            Some(_) => return refuse("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        };
        if url.option("channelBinding").or(url.option("channel_binding")) == Some("require") {
            return refuse("channelBinding=require is not supported; sslmode=verify-full also proves the server");
        }
        let identity = match (url.option("sslcert"), url.option("sslkey")) {
            (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
            (None, None) => None,
            _ => return refuse("sslcert and sslkey go together"),
        };
        Ok(Self { mode, roots: roots.filter(|path| *path != "system").map(Into::into), identity, files: files.clone() })
    }

    pub fn libpq_environment(&self) -> Vec<(&'static str, OsString)> {
        const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
        // Before version 16, libpq does not find the system's roots by itself.
        let usual = std::env::home_dir().map(|home| home.join(".postgresql/root.crt")).into_iter();
        let mut usual = usual.chain(["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/cert.pem"].map(PathBuf::from));
        let roots =
            self.roots.clone().or_else(|| usual.find(|path| path.exists())).filter(|_| self.mode >= Mode::VerifyCa);
        let (certificate, key) = self.identity.clone().unzip();
        let files = [("PGSSLROOTCERT", roots), ("PGSSLCERT", certificate), ("PGSSLKEY", key)].into_iter();
        let files = files.filter_map(|(name, path)| Some((name, path?.into())));
        files.chain([("PGSSLMODE", MODES[self.mode as usize].into())]).collect()
    }

    /// Whether the first try asks for TLS.
    pub fn comes_first(&self) -> bool {
        self.mode >= Mode::Prefer
    }

    /// Whether a refused try is followed by one the other way.
    pub fn is_optional(&self) -> bool {
        matches!(self.mode, Mode::Allow | Mode::Prefer)
    }

    /// Asks the server for TLS, and says whether the stream has it.
    pub async fn start(&self, mut socket: Socket, host: &str) -> Result<(Box<dyn Stream>, bool)> {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request).await.map_err(lost)?;
        match socket.read_u8().await.map_err(lost)? {
            b'S' => {}
            b'N' if self.is_optional() => return Ok((Box::new(socket), false)),
            b'N' => return Err(Error::user("the server does not offer TLS, which the URL asks for")),
            b'E' => return Err(Error::transient("the server cannot take a connection now")),
            _ => return Err(Error::user("what listens there does not speak PostgreSQL's protocol")),
        }
        let name = ServerName::try_from(host.to_owned()).map_err(|_| Error::user("TLS cannot take this host name"))?;
        // rustls reads a few kilobytes at a time.
        let socket = BufReader::with_capacity(READ_SIZE, socket);
        let stream = TlsConnector::from(Arc::new(self.config()?)).connect(name, socket).await;
        let stream = stream.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => Error::user(format!("TLS failed: {error}; see sslmode and sslrootcert")),
            _ => lost(error),
        })?;
        Ok((Box::new(stream), true))
    }

    fn config(&self) -> Result<ClientConfig> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let trusted = if self.mode >= Mode::VerifyCa { self.trusted()? } else { Vec::new() };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let verifier = Arc::new(Verifier { mode: self.mode, trusted, roots, algorithms });
        let builder = builder.map_err(Error::internal)?.dangerous().with_custom_certificate_verifier(verifier);
        let Some((certificate, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        // The JDBC driver takes keys in DER, and libpq in PEM.
        let bytes = self.file("sslkey", key)?;
        let key = PrivateKeyDer::from_pem_slice(&bytes).or_else(|_| PrivateKeyDer::try_from(bytes));
        let key = key.map_err(|_| Error::user("sslkey is not a private key without a password, in PEM or DER"))?;
        let config = builder.with_client_auth_cert(self.certificates("sslcert", certificate)?, key);
        config.map_err(|error| Error::user(format!("sslcert and sslkey cannot be used: {error}")))
    }

    fn trusted(&self) -> Result<Vec<CertificateDer<'static>>> {
        let usual = std::env::home_dir().map(|home| home.join(".postgresql/root.crt"));
        let usual = usual.filter(|path| path.exists() && self.files.permit(path).is_ok());
        match self.roots.as_ref().or(usual.as_ref()) {
            Some(path) => self.certificates("sslrootcert", path),
            None => Ok(rustls_native_certs::load_native_certs().certs),
        }
    }

    fn certificates(&self, option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
        let found: Vec<_> = CertificateDer::pem_slice_iter(&self.file(option, path)?).flatten().collect();
        if found.is_empty() {
            return Err(Error::user(format!("{option}: {} holds no PEM certificate", path.display())));
        }
        Ok(found)
    }

    fn file(&self, option: &str, path: &Path) -> Result<Vec<u8>> {
        self.files.permit(path).map_err(|error| error.context(option))?;
        fs::read(path).map_err(|error| Error::user(format!("{option}: cannot read {}: {error}", path.display())))
    }
}

/// Checks as much as the mode asks for: nothing, the issuer, or the issuer and the name.
#[derive(Debug)]
struct Verifier {
    mode: Mode,
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = Result<T, rustls::Error>;

impl Verifier {
    /// An unchecked certificate's signature proves nothing, and may be of a version that rustls cannot read.
    fn signature(&self, verify: impl FnOnce() -> Verdict<HandshakeSignatureValid>) -> Verdict<HandshakeSignatureValid> {
        if self.mode >= Mode::VerifyCa { verify() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        if self.mode >= Mode::VerifyCa {
            let parsed = ParsedCertificate::try_from(certificate)?;
            // A self-signed certificate, as PostgreSQL's manual makes one, is trusted by being listed itself.
            if !self.trusted.contains(certificate) {
                verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)?;
            }
            if self.mode == Mode::VerifyFull {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.signature(|| crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.signature(|| crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
