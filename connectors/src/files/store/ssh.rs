//! Logs in to an SSH server, once it has shown a host key that the job or its user knows.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use drover_common::{Error, Params, Result, Secret};
use drover_connector_api::FileAccess;
use russh::client::{self, Handle, KeyboardInteractiveAuthResponse};
use russh::keys::{self, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate};

use super::account::{Account, PASSWORD_VARIABLE};

const USUAL_KEY_FILES: [&str; 3] = ["id_ed25519", "id_ecdsa", "id_rsa"];

#[derive(Clone)]
pub struct SshSettings {
    pub account: Account,
    /// Those of the host keys that the job names, as `SHA256:…`.
    fingerprints: Vec<String>,
    known_hosts: Option<PathBuf>,
    key_file: Option<PathBuf>,
    key_password: Option<Secret>,
    files: FileAccess,
}

impl SshSettings {
    pub fn new(account: Account, params: &Params, files: &FileAccess) -> Self {
        let fingerprint = |text: &String| match PublicKey::from_openssh(text.trim()) {
            Ok(key) => key.fingerprint(HashAlg::Sha256).to_string(),
            Err(_) if text.trim().starts_with("SHA256:") => text.trim().trim_end_matches('=').to_owned(),
            Err(_) => {
                params.refuse("hostKey", "must be a fingerprint like SHA256:…, or a public key like ssh-ed25519 AAAA…");
                String::new()
            }
        };
        if account.user.is_none() {
            params.refuse("username", "is required, unless the path has it: sftp://user@host/folder");
        }
        Self {
            account,
            fingerprints: params.texts("hostKey").iter().map(fingerprint).collect(),
            known_hosts: params.text("knownHosts").map(PathBuf::from),
            key_file: params.text("keyFile").map(PathBuf::from),
            key_password: params.secret("keyPassword"),
            files: files.clone(),
        }
    }

    /// A file in `~/.ssh`. A cluster job uses nothing of its servers'.
    fn users_own(&self, name: &str) -> Option<PathBuf> {
        let home = std::env::home_dir().filter(|_| matches!(self.files, FileAccess::Anywhere))?;
        Some(home.join(".ssh").join(name))
    }

    fn known_keys(&self) -> Result<Vec<PublicKey>> {
        let file = match &self.known_hosts {
            Some(file) => {
                self.files.permit(file)?;
                std::fs::File::open(file).map_err(|error| unreadable("knownHosts", file, error))?;
                Some(file.clone())
            }
            None => self.users_own("known_hosts").filter(|_| self.fingerprints.is_empty()),
        };
        let Some(file) = file else { return Ok(Vec::new()) };
        let found = keys::known_hosts::known_host_keys_path(&self.account.host, self.account.port, &file);
        Ok(found.map_err(|error| unreadable("knownHosts", &file, error))?.into_iter().map(|(_, key)| key).collect())
    }

    fn private_keys(&self) -> Result<Vec<PrivateKey>> {
        let password = self.key_password.as_ref().map(Secret::expose);
        if let Some(file) = &self.key_file {
            self.files.permit(file)?;
            return Ok(vec![
                keys::load_secret_key(file, password).map_err(|error| unreadable("keyFile", file, error))?,
            ]);
        }
        let usual =
            USUAL_KEY_FILES.iter().filter_map(|name| self.users_own(name)).filter(|_| self.account.password.is_none());
        Ok(usual.filter_map(|file| keys::load_secret_key(file, password).ok()).collect())
    }

    pub async fn log_in(&self) -> Result<Handle<HostCheck>> {
        let (known, private_keys) = (self.known_keys()?, self.private_keys()?);
        let mut config = client::Config::default();
        config.nodelay = true;
        // A server has keys of several kinds, and shows the first that is asked for.
        let is_known = |kind: &keys::Algorithm| {
            known.iter().any(|key| key.algorithm() == *kind || (key.algorithm().is_rsa() && kind.clone().is_rsa()))
        };
        config.preferred.key.to_mut().sort_by_key(|kind| !is_known(kind));
        let known = known.iter().map(|key| key.fingerprint(HashAlg::Sha256).to_string());
        let check = HostCheck(known.chain(self.fingerprints.iter().cloned()).collect());
        let server = (self.account.host.clone(), self.account.port);
        let mut connection = client::connect(Arc::new(config), server, check).await.map_err(|Failure(error)| error)?;
        if self.authenticate(&mut connection, private_keys).await.map_err(Error::transient)? {
            return Ok(connection);
        }
        Err(Error::user(format!(
            "the server refused the login; check username, and keyFile, password or {PASSWORD_VARIABLE}"
        )))
    }

    async fn authenticate(
        &self,
        connection: &mut Handle<HostCheck>,
        keys: Vec<PrivateKey>,
    ) -> Result<bool, russh::Error> {
        let user = self.account.user.clone().unwrap_or_default();
        for key in keys {
            let hash =
                if key.algorithm().is_rsa() { connection.best_supported_rsa_hash().await?.flatten() } else { None };
            let key = PrivateKeyWithHashAlg::new(Arc::new(key), hash);
            if connection.authenticate_publickey(user.clone(), key).await?.success() {
                return Ok(true);
            }
        }
        let Some(password) = self.account.password.as_ref().map(|password| password.expose().to_owned()) else {
            return Ok(false);
        };
        if connection.authenticate_password(user.clone(), password.clone()).await?.success() {
            return Ok(true);
        }
        // Servers that leave passwords to PAM ask for one in a prompt, and may then send a round without any.
        let mut reply = connection.authenticate_keyboard_interactive_start(user, None::<String>).await?;
        for _ in 0..2 {
            if let KeyboardInteractiveAuthResponse::InfoRequest { prompts, .. } = &reply {
                let answers = vec![password.clone(); prompts.len()];
                reply = connection.authenticate_keyboard_interactive_respond(answers).await?;
            }
        }
        Ok(matches!(reply, KeyboardInteractiveAuthResponse::Success))
    }
}

fn unreadable(key: &str, file: &Path, error: impl std::fmt::Display) -> Error {
    Error::user(format!("{key}: cannot read {}: {error}", file.display()))
}

/// The fingerprints that the server may have.
pub struct HostCheck(Vec<String>);

#[derive(Debug)]
pub struct Failure(Error);

impl From<russh::Error> for Failure {
    fn from(error: russh::Error) -> Self {
        Self(Error::transient(error))
    }
}

impl client::Handler for HostCheck {
    type Error = Failure;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Failure> {
        let shown = match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => key.fingerprint(HashAlg::Sha256),
            PublicKeyOrCertificate::Certificate(certificate) => certificate.public_key().fingerprint(HashAlg::Sha256),
        };
        if self.0.contains(&shown.to_string()) {
            return Ok(true);
        }
        Err(Failure(Error::user(match self.0.is_empty() {
            true => format!(
                "the server's host key is not known. If its owner confirms {shown}, set hostKey to that, or add the \
                 server to known_hosts"
            ),
            false => format!(
                "the server's host key is {shown}, which is not the known one. It has a new key, or another server \
                 is answering; ask its owner before you change hostKey or known_hosts"
            ),
        })))
    }
}
