//! A throwaway certificate authority, with certificates for the server `localhost` and the user `client`.

use crate::process::{Scratch, output_of, tool, unprivileged};

/// Holds `ca`, `server` and `client`, each as `.crt` and `.key`, owned by the user that servers run as.
pub struct Certificates(Scratch);

impl Default for Certificates {
    fn default() -> Self {
        let folder = Scratch::default();
        let issued = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";
        for (file, name, issuer) in
            [("ca", "authority", ""), ("server", "localhost", issued), ("client", "client", issued)]
        {
            let arguments = format!(
                "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
                 -subj /CN={name} -keyout {file}.key -out {file}.crt {issuer}"
            );
            output_of(unprivileged(&tool("openssl"), &folder).args(arguments.split_whitespace()));
        }
        Self(folder)
    }
}

impl Certificates {
    pub fn path(&self, file: &str) -> String {
        self.0.join(file).display().to_string()
    }
}
