//! Throwaway servers of files: OpenSSH, vsftpd, and pyftpdlib for passwords, `MLSD` and TLS. Each serves a local folder.

use std::fs;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use super::certificates::Certificates;
use crate::drover::repository;
use crate::process::{Daemon, Scratch, free_port, output_of, tool, tools_folder};

pub const PASSWORD: &str = "ftp-s3cret";

pub struct FileServer {
    _daemon: Daemon,
    pub port: u16,
    /// DataX's keys for the server and its login.
    pub keys: Value,
    /// A folder that may be written, as the server names it and as it is on the disk.
    pub path: String,
    pub files: PathBuf,
    /// Has the keys `host_ed25519`, `host_ecdsa` and `user` of an SSH server.
    pub folder: Scratch,
    _certificates: Option<Certificates>,
}

/// Like [`crate::process::unprivileged`], but as `daemon`: OpenSSH takes `nobody` for a locked account.
fn as_owner(program: &Path, folder: &Path) -> Command {
    const DAEMON: u32 = 1;
    let mut command = Command::new(program);
    command.current_dir(folder);
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(folder, Some(DAEMON), Some(DAEMON)).unwrap();
        command.uid(DAEMON).gid(DAEMON);
    }
    command
}

impl FileServer {
    pub fn openssh() -> Self {
        let (folder, port) = (Scratch::default(), free_port());
        let run = |program: &str, arguments: &[&str]| output_of(as_owner(&tool(program), &folder).args(arguments));
        for (kind, file) in [("ed25519", "host_ed25519"), ("ecdsa", "host_ecdsa"), ("ed25519", "user")] {
            run("ssh-keygen", &["-q", "-t", kind, "-N", "", "-f", file]);
        }
        let at = folder.display();
        let config = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host_ed25519\nHostKey {at}/host_ecdsa\nPidFile none\n\
             AuthorizedKeysFile {at}/user.pub\nStrictModes no\nUsePAM no\nSubsystem sftp internal-sftp\n"
        );
        fs::write(folder.join("config"), config).unwrap();
        let fingerprint = run("ssh-keygen", &["-l", "-f", "host_ed25519.pub"]);
        let keys = json!({
            "protocol": "sftp", "username": run("id", &["-un"]).trim(), "keyFile": folder.join("user"),
            "hostKey": fingerprint.split(' ').nth(1),
        });
        let mut command = as_owner(&tool("sshd"), &folder);
        command.args(["-D", "-e", "-f", &format!("{at}/config")]);
        let path = format!("{at}/files");
        Self::start(command, folder, port, keys, path, None)
    }

    /// Anonymous, since only root could check a password.
    pub fn vsftpd() -> Self {
        let (folder, port) = (Scratch::default(), free_port());
        let config = format!(
            "listen=YES\nlisten_address=127.0.0.1\nlisten_port={port}\nrun_as_launching_user=YES\nseccomp_sandbox=NO\n\
             anonymous_enable=YES\nwrite_enable=YES\nanon_upload_enable=YES\nanon_mkdir_write_enable=YES\n\
             anon_other_write_enable=YES\nanon_world_readable_only=NO\n"
        );
        output_of(as_owner(&tool("sh"), &folder).args(["-c", r#"printf %s "$0" > config"#, &config]));
        let mut command = as_owner(&tool("vsftpd"), &folder);
        command.arg("./config");
        let path = format!("{}/files", folder.display());
        Self::start(
            command,
            folder,
            port,
            json!({"protocol": "ftp", "username": "anonymous", "password": "-"}),
            path,
            None,
        )
    }

    /// It insists on TLS.
    pub fn pyftpdlib() -> Self {
        let (folder, port, certificates) = (Scratch::default(), free_port(), Certificates::default());
        let mut command = Command::new(tools_folder().join("sheets/bin/python"));
        command.arg(repository().join("integration-tests/python/ftp_server.py")).current_dir(&*folder);
        command.args([&port.to_string(), PASSWORD, &certificates.path("server.crt"), &certificates.path("server.key")]);
        let keys = json!({
            "protocol": "ftps", "host": "localhost", "username": "etl", "password": PASSWORD,
            "caFile": certificates.path("ca.crt"),
        });
        Self::start(command, folder, port, keys, "/files".to_owned(), Some(certificates))
    }

    fn start(
        mut command: Command,
        folder: Scratch,
        port: u16,
        mut keys: Value,
        path: String,
        certificates: Option<Certificates>,
    ) -> Self {
        output_of(as_owner(Path::new("mkdir"), &folder).arg("files"));
        let mut daemon = Daemon::start(&mut command, &folder.join("log"));
        daemon.wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        keys["port"] = port.into();
        keys.as_object_mut().unwrap().entry("host").or_insert("127.0.0.1".into());
        Self { _daemon: daemon, port, keys, path, files: folder.join("files"), folder, _certificates: certificates }
    }

    /// The keys of a plugin that takes a URL, for a path below the folder.
    pub fn by_url(&self, name: &str) -> Value {
        let mut keys = self.keys.clone();
        let mut take = |key: &str| keys.as_object_mut().unwrap().remove(key).unwrap();
        let [protocol, user, host, _] =
            ["protocol", "username", "host", "port"].map(|key| take(key).as_str().map(str::to_owned));
        keys["path"] =
            format!("{}://{}@{}:{}{}/{name}", protocol.unwrap(), user.unwrap(), host.unwrap(), self.port, self.path)
                .into();
        keys
    }
}
