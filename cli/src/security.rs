//! The flags for tokens and TLS, and the rules on which may be left out.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;
use drover_common::tls::Tls;
use drover_common::{Error, Result, Secret};
use drover_coordinator::Tokens;
use etcd_client::ConnectOptions;

/// Beyond loopback, where strangers can guess.
const SHORTEST_TOKEN: usize = 16;

#[derive(Args)]
pub struct TlsFlags {
    /// This process's certificate chain, in PEM
    #[arg(long, env = "DROVER_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, env = "DROVER_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The authority that vouches for the coordinators [default: the system's]
    #[arg(long, env = "DROVER_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// The name in the coordinators' certificate [default: the host in the URL]
    #[arg(long, env = "DROVER_TLS_SERVER_NAME", value_name = "NAME")]
    tls_server_name: Option<String>,
    /// Do without TLS beyond loopback, since a service mesh encrypts the traffic
    #[arg(long, env = "DROVER_TLS_BY_MESH", value_parser = BoolishValueParser::new())]
    tls_by_mesh: bool,
}

impl TlsFlags {
    pub fn tls(&self) -> Tls {
        Tls {
            identity: self.tls_cert.clone().zip(self.tls_key.clone()),
            ca: self.tls_ca.clone(),
            client_ca: None,
            server_name: self.tls_server_name.clone(),
            by_mesh: self.tls_by_mesh,
        }
    }
}

#[derive(Args)]
pub struct CoordinatorFlags {
    /// What clients must send; prefer the variable, which other users cannot see
    #[arg(long, env = "DROVER_TOKEN", hide_env_values = true)]
    token: Option<Secret>,
    /// What clients may send instead, to watch jobs and nothing else
    #[arg(long, env = "DROVER_READ_ONLY_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    read_only_token: Option<Secret>,
    /// What workers must send
    #[arg(long, env = "DROVER_WORKER_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    worker_token: Option<Secret>,
    /// Admit only clients, workers and coordinators with a certificate from this authority
    #[arg(long, env = "DROVER_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// The user to log in to etcd as
    #[arg(long, env = "DROVER_ETCD_USER", value_name = "NAME", requires = "etcd_password")]
    etcd_user: Option<String>,
    /// That user's password
    #[arg(long, env = "DROVER_ETCD_PASSWORD", value_name = "PASSWORD", requires = "etcd_user", hide_env_values = true)]
    etcd_password: Option<Secret>,
    /// The authority that vouches for an https:// etcd [default: the system's]
    #[arg(long, env = "DROVER_ETCD_CA", value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// The client certificate to show to etcd
    #[arg(long, env = "DROVER_ETCD_CERT", value_name = "FILE", requires = "etcd_key")]
    etcd_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, env = "DROVER_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    #[command(flatten)]
    tls: TlsFlags,
}

impl CoordinatorFlags {
    pub fn tls(&self) -> Tls {
        Tls { client_ca: self.tls_client_ca.clone(), ..self.tls.tls() }
    }

    /// The tokens for a coordinator that is to listen on `addresses`.
    pub fn tokens(&self, mut addresses: impl Iterator<Item = SocketAddr>) -> Result<Tokens> {
        let is_long =
            |token: &Option<Secret>| token.as_ref().is_some_and(|token| token.expose().len() >= SHORTEST_TOKEN);
        if let Some(address) = addresses.find(|address| !address.ip().is_loopback())
            && !(is_long(&self.token)
                && is_long(&self.worker_token)
                && (self.read_only_token.is_none() || is_long(&self.read_only_token)))
        {
            return Err(Error::user(format!(
                "{address} is not a loopback address, so it needs tokens: \
                 set DROVER_TOKEN and DROVER_WORKER_TOKEN, and any DROVER_READ_ONLY_TOKEN, each to {SHORTEST_TOKEN} or more random characters"
            )));
        }
        let tokens = match (&self.token, &self.worker_token) {
            (Some(client), Some(worker)) => Tokens::new(client, worker),
            (None, None) => Ok(Tokens::default()),
            _ => Err(Error::user("set both DROVER_TOKEN and DROVER_WORKER_TOKEN: one alone would leave a door open")),
        }?;
        self.read_only_token.iter().try_fold(tokens, Tokens::with_read_only)
    }

    /// The URLs of etcd, each with its scheme, and the TLS and login to use there.
    pub fn etcd(&self, addresses: &[String]) -> Result<(Vec<String>, ConnectOptions)> {
        let identity = self.etcd_cert.clone().zip(self.etcd_key.clone());
        let tls = Tls { identity, ca: self.etcd_ca.clone(), by_mesh: self.tls.tls_by_mesh, ..Tls::default() };
        let url = |address: &String| Ok(tls.endpoint(address)?.uri().to_string().trim_end_matches('/').to_owned());
        let urls = addresses.iter().map(url).collect::<Result<Vec<_>>>().map_err(|error| error.context("--etcd"))?;
        let mut options = ConnectOptions::new();
        if urls.iter().any(|url| url.starts_with("https://")) {
            options = options.with_tls(tls.client()?);
        }
        if let (Some(user), Some(password)) = (&self.etcd_user, &self.etcd_password) {
            options = options.with_user(user, password.expose());
        }
        Ok((urls, options))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        flags: CoordinatorFlags,
    }

    #[test]
    fn any_address_beyond_loopback_needs_two_long_tokens() {
        let starts = |tokens: [Option<&str>; 2], http: &str| {
            let [token, worker_token] = tokens.map(|token| token.map(Secret::new));
            let flags = CoordinatorFlags { token, worker_token, ..Line::parse_from(["", "--tls-by-mesh"]).flags };
            flags.tokens(["127.0.0.1:7470", http].into_iter().map(|address| address.parse().unwrap())).is_ok()
        };
        let (client, worker) = (Some("0123456789abcdef"), Some("fedcba9876543210"));
        assert!(starts([None, None], "127.0.0.1:7471") && starts([client, worker], "0.0.0.0:7471"));
        for tokens in [[None, None], [client, None], [None, worker], [client, Some("short")]] {
            assert!(!starts(tokens, "0.0.0.0:7471"));
        }
    }
}
