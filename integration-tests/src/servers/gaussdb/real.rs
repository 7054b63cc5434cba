//! A throwaway server of an installed openGauss.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use super::{ADMINISTRATOR, Login, Mode, PLAIN, quiet_client};
use crate::process::{Daemon, Scratch, free_port, output_of, unprivileged, wait_for};
use crate::servers::certificates::Certificates;
use crate::servers::postgres::PASSWORD;

/// May log in only through the socket.
const INITIAL_USER: &str = "omm";

/// Small and quick, with none of its own monitoring. Wrong passwords lock no account.
const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
local_bind_address = '127.0.0.1'
shared_buffers = 128MB
cstore_buffers = 16MB
fsync = off
enable_double_write = off
enable_incremental_checkpoint = off
enable_asp = off
enable_stmt_track = off
enable_alarm = off
audit_enabled = off
logging_collector = off
failed_login_attempts = 0
ssl = on
wal_level = logical
max_wal_senders = 16
max_replication_slots = 16
";

pub struct Real {
    _daemon: Daemon,
    pub port: u16,
    home: PathBuf,
    folder: Scratch,
    /// Its template cannot be copied twice at once.
    creating: Mutex<()>,
}

impl Real {
    pub fn start(home: PathBuf, certificates: &Certificates) -> Self {
        let folder = Scratch::default();
        let mut initdb = program(&home, "gs_initdb", &folder);
        initdb.args(["-D", "data", "--nodename=single", "-U", INITIAL_USER, "-w", PASSWORD]);
        output_of(initdb.args(["--encoding=UTF8", "--locale=C.UTF-8"]));

        // It listens on the next port too.
        let port = wait_for("two free ports in a row", || Some(free_port()).filter(|port| free_port() == port + 1));
        let (certificate, key, socket) =
            (certificates.path("server.crt"), certificates.path("server.key"), folder.display());
        output_of(Command::new("chmod").args(["600", &certificate, &key]));
        let mut settings = std::fs::File::options().append(true).open(folder.join("data/postgresql.conf")).unwrap();
        writeln!(settings, "{SETTINGS}port = {port}\nunix_socket_directory = '{socket}'").unwrap();
        writeln!(settings, "ssl_cert_file = '{certificate}'\nssl_key_file = '{key}'").unwrap();
        let rules = [(Login::Sm3, "sm3"), (Login::Md5, "md5"), (Login::Md5Sha256, "md5")]
            .map(|(login, method)| format!("host all {} 127.0.0.1/32 {method}\n", login.user()))
            .concat();
        let rules = format!(
            "local all all sha256\n{rules}host all all 127.0.0.1/32 sha256\nhost replication all 127.0.0.1/32 sha256\n"
        );
        std::fs::write(folder.join("data/pg_hba.conf"), rules).unwrap();

        let mut gaussdb = program(&home, "gaussdb", &folder);
        gaussdb.arg("-D").arg(folder.join("data")).arg("--single_node");
        let mut daemon = Daemon::start_ending_with("QUIT", &mut gaussdb, &folder.join("gaussdb.log"));
        let mut is_ready = initial_user(&home, &folder, port);
        is_ready.args(["-d", "postgres", "-c", "select 1"]);
        daemon.wait_until(|| is_ready.output().unwrap().status.success());
        let server = Self { _daemon: daemon, port, home, folder, creating: Mutex::default() };
        server.create_users();
        server
    }

    /// A password is stored in the way that the server's settings say at that moment.
    fn create_users(&self) {
        let create = |user: &str| self.sql("postgres", &format!("create user {user} password '{PASSWORD}'"));
        create(&format!("{ADMINISTRATOR} sysadmin"));
        create(PLAIN);
        create(Login::Md5Sha256.user());
        for (login, kind) in [(Login::Sm3, "3"), (Login::Md5, "0")] {
            self.sql("postgres", &format!("alter system set password_encryption_type = {kind}"));
            let is_set = || self.sql("postgres", "show password_encryption_type").trim() == kind;
            wait_for("the server to read its settings", || is_set().then_some(()));
            create(login.user());
        }
    }

    pub fn create_database(&self, name: &str, mode: Mode) {
        let _alone = self.creating.lock();
        let mode = format!("{mode:?}").to_uppercase();
        self.sql("postgres", &format!("create database {name} owner {PLAIN} dbcompatibility '{mode}'"));
        self.sql(name, &format!("grant all on schema public to {PLAIN}"));
    }

    pub fn client(&self, user: &str) -> Command {
        let mut client = quiet_client(program(&self.home, "gsql", &self.folder), self.port, user);
        client.args(["-h", "127.0.0.1", "-W", PASSWORD]);
        client
    }

    fn sql(&self, database: &str, sql: &str) -> String {
        output_of(initial_user(&self.home, &self.folder, self.port).args(["-d", database, "-c", sql]))
    }
}

fn initial_user(home: &Path, folder: &Path, port: u16) -> Command {
    let mut client = quiet_client(program(home, "gsql", folder), port, INITIAL_USER);
    client.arg("-h").arg(folder).args(["-W", PASSWORD]);
    client
}

fn program(home: &Path, name: &str, folder: &Path) -> Command {
    let mut command = unprivileged(&home.join("bin").join(name), folder);
    command.env("GAUSSHOME", home).env("LD_LIBRARY_PATH", home.join("lib")).env("HOME", folder);
    command
}
