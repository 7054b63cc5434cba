//! TLS between Drover's own processes, and the rule that only loopback or a mesh may do without.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::error::with_causes;
use crate::{Error, Result};

/// All files are PEM.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// This process's certificate chain and key, shown as a server and, when asked, as a client.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Vouches for servers, in place of the system's roots.
    pub ca: Option<PathBuf>,
    /// Vouches for clients, who must then show a certificate.
    pub client_ca: Option<PathBuf>,
    /// The name that a server's certificate must have, in place of the host in its URL.
    pub server_name: Option<String>,
    /// Something else encrypts the traffic.
    pub by_mesh: bool,
}

impl Tls {
    /// An address without a scheme gets TLS, unless there is a reason to expect none.
    pub fn endpoint(&self, address: &str) -> Result<Endpoint> {
        let parse = |url: String| {
            let endpoint = Endpoint::from_shared(url).ok().filter(|endpoint| endpoint.uri().host().is_some());
            endpoint.ok_or_else(|| Error::user(format!("{address:?} is not a URL")))
        };
        let has_scheme = address.contains("://");
        let given = parse(if has_scheme { address.to_owned() } else { format!("http://{address}") })?;
        let may_be_plain = self.by_mesh || given.uri().host().is_some_and(is_loopback);
        let is_set_up = self.identity.is_some() || self.ca.is_some() || self.server_name.is_some();
        let endpoint = match given.uri().scheme_str() {
            _ if !has_scheme && may_be_plain && !is_set_up => return Ok(given),
            _ if !has_scheme => parse(format!("https://{address}"))?,
            Some("https") => given,
            Some("http") if may_be_plain => return Ok(given),
            _ => {
                let advice = "use https://, or give --tls-by-mesh if a service mesh encrypts the traffic";
                return Err(Error::user(format!("{address} would carry passwords in clear: {advice}")));
            }
        };
        endpoint.tls_config(self.client()?).map_err(|error| Error::user(format!("{address}: {}", with_causes(&error))))
    }

    pub fn client(&self) -> Result<ClientTlsConfig> {
        let mut config = match &self.ca {
            Some(path) => {
                certificates(path)?;
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(path)?))
            }
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((certificate, key)) = &self.identity {
            config = config.identity(Identity::from_pem(read(certificate)?, read(key)?));
        }
        Ok(self.server_name.iter().fold(config, ClientTlsConfig::domain_name))
    }

    /// Refuses an address beyond loopback whose traffic nothing would encrypt.
    pub(crate) fn permit_serving(&self, address: SocketAddr) -> Result<()> {
        if self.identity.is_some() || self.by_mesh || address.ip().is_loopback() {
            return Ok(());
        }
        let advice = "give --tls-cert and --tls-key, or --tls-by-mesh if a service mesh encrypts the traffic";
        Err(Error::user(format!("{address} is not a loopback address, so it needs TLS: {advice}")))
    }

    /// `None` if there is no certificate to serve. A client may still come without one: the listener judges that.
    pub(crate) fn server(&self, protocol: &[u8]) -> Result<Option<ServerConfig>> {
        let Some((certificate, key)) = &self.identity else { return Ok(None) };
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone());
        let builder = builder.with_safe_default_protocol_versions().map_err(Error::internal)?;
        let builder = match &self.client_ca {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(path)?);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
                let verifier = verifier.allow_unauthenticated().build().map_err(|error| unusable(path, error))?;
                builder.with_client_cert_verifier(verifier)
            }
        };
        let secret = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|_| unusable(key, "it holds no PEM key"))?;
        let mut config =
            builder.with_single_cert(certificates(certificate)?, secret).map_err(|error| unusable(key, error))?;
        config.alpn_protocols = vec![protocol.to_vec()];
        Ok(Some(config))
    }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::user(format!("cannot use {}: {why}", path.display()))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| unusable(path, error))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| unusable(path, "it holds no PEM certificate"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_a_mesh_do_without_tls() {
        let scheme =
            |tls: &Tls, address| tls.endpoint(address).map(|endpoint| endpoint.uri().scheme_str() == Some("http"));
        let (usual, mesh) = (Tls::default(), Tls { by_mesh: true, ..Tls::default() });
        for address in ["127.0.0.1:7470", "localhost:7470", "http://[::1]:7470"] {
            assert_eq!(scheme(&usual, address), Ok(true));
        }
        assert_ne!(scheme(&usual, "drover.invalid:7470"), Ok(true));
        assert!(scheme(&usual, "http://drover.invalid:7470").unwrap_err().to_string().contains("in clear"));
        assert_eq!(scheme(&mesh, "drover.invalid:7470"), Ok(true));

        let serves = |tls: &Tls, address: &str| tls.permit_serving(address.parse().unwrap()).is_ok();
        let certified = Tls { identity: Some(Default::default()), ..Tls::default() };
        assert!(serves(&usual, "127.0.0.1:7470") && serves(&usual, "[::1]:7470"));
        for address in ["0.0.0.0:7470", "[::]:7470", "192.0.2.1:7470"] {
            assert_eq!([&usual, &mesh, &certified].map(|tls| serves(tls, address)), [false, true, true]);
        }
    }
}
