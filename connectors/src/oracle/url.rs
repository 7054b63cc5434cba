//! Oracle's JDBC URLs, as the connect strings that its driver takes.

use std::path::Path;
use std::sync::LazyLock;

use drover_common::{Error, Result, pattern};
use drover_connector_api::FileAccess;
use regex::Regex;

/// It holds no login, so it may be printed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(pub String);

impl Address {
    pub fn parse(url: &str, files: &FileAccess) -> Result<Self> {
        static URL: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?is)^(?:jdbc:)?oracle:(?:(?:thin|oci8?):.*@|//(?:.*@)?)\s*(.+)$"));
        static SID: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"^(?://)?(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]+):([\w.$#]+)$"));
        static WALLET: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"(?i)wallet_(?:location|directory)\s*=\s*(?:"([^"]*)"|([^)&]*))"#));
        let Some((_, [target])) = URL.captures(url).map(|found| found.extract()) else {
            return Err(Error::user(
                "write the URL as jdbc:oracle:thin:@host:port:SID or jdbc:oracle:thin:@//host:port/service",
            ));
        };
        if target.to_ascii_lowercase().contains("password") {
            return Err(Error::user("the URL must hold no password; use the key password"));
        }
        for (_, [folder]) in WALLET.captures_iter(target).map(|found| found.extract()) {
            files.permit(Path::new(folder.trim()))?;
        }
        Ok(Self(match SID.captures(target).map(|found| found.extract()) {
            Some((_, [host, port, sid])) => {
                format!("(DESCRIPTION=(ADDRESS=(PROTOCOL=tcp)(HOST={host})(PORT={port}))(CONNECT_DATA=(SID={sid})))")
            }
            None => target.trim_start_matches("//").to_owned(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn descriptor(url: &str) -> String {
        let Address(address) = Address::parse(url, &FileAccess::Anywhere).unwrap();
        oracledb::Config::default().set_connect_string(&address).unwrap().get_connect_descriptor()
    }

    #[test]
    fn the_driver_reads_every_form_of_url() {
        for (url, parts) in [
            ("jdbc:oracle:thin:@db.example:1522:orcl", ["HOST=db.example", "PORT=1522", "SID=orcl"]),
            ("jdbc:oracle:thin:@[::1]:1521:orcl", ["HOST=[::1]", "PORT=1521", "SID=orcl"]),
            ("jdbc:oracle:thin:@//db:1522/sales.example", ["HOST=db", "PORT=1522", "SERVICE_NAME=sales.example"]),
            ("jdbc:oracle:thin:scott/t@ger@db/sales", ["HOST=db", "PORT=1521", "SERVICE_NAME=sales"]),
            ("JDBC:ORACLE:THIN:@tcps://db:2484/sales", ["PROTOCOL=tcps", "PORT=2484", "SERVICE_NAME=sales"]),
            ("oracle://scott:t@ger@db:1522/sales", ["HOST=db", "PORT=1522", "SERVICE_NAME=sales"]),
            (
                "jdbc:oracle:thin:@(DESCRIPTION=(ADDRESS=(PROTOCOL=TCP)(HOST=a)(PORT=1))(CONNECT_DATA=(SERVICE_NAME=s)))",
                ["HOST=a", "PORT=1", "SERVICE_NAME=s"],
            ),
        ] {
            let descriptor = descriptor(url);
            assert!(parts.iter().all(|part| descriptor.contains(&format!("({part})"))), "{url} gave {descriptor}");
        }
    }

    #[test]
    fn a_cluster_reads_a_wallet_only_from_an_allowed_folder() {
        let error = Address::parse("jdbc:oracle:thin:@tcps://db/s?wallet_location=/etc", &FileAccess::Below(vec![]));
        assert!(error.unwrap_err().to_string().contains("--allow-path"));
    }
}
