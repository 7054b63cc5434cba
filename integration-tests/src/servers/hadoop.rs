//! A throwaway HDFS (one NameNode and one DataNode), and Spark with Hive. All come from the jars of PySpark.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use hdfs_native::WriteOptions;
use hdfs_native::sync::{Client, ClientBuilder};

use crate::process::{Daemon, Scratch, free_port, output_of, tools_folder};

/// The user who started the NameNode, and so may do anything.
pub const SUPERUSER: &str = "hdfs";

fn jars() -> PathBuf {
    let mut pythons =
        fs::read_dir(tools_folder().join("spark/lib")).expect("Spark is not installed: run scripts/install-tools");
    pythons.next().unwrap().unwrap().path().join("site-packages/pyspark/jars")
}

/// A JVM that is tuned to start fast, and finds its configuration in `folder`.
fn java(folder: &Path, class: &str) -> Command {
    let mut java = Command::new(tools_folder().join("java8/bin/java"));
    java.current_dir(folder).env("HADOOP_USER_NAME", SUPERUSER).env("SPARK_LOCAL_IP", "127.0.0.1");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xverify:none", "-Xmx1g"]);
    java.args([
        "-Dfile.encoding=UTF-8",
        "-Duser.timezone=Asia/Shanghai",
        &format!("-Djava.io.tmpdir={}", folder.display()),
    ]);
    java.args(["-cp", &format!("{}:{}/*", folder.display(), jars().display()), class]);
    java
}

pub struct Hdfs {
    _nodes: [Daemon; 2],
    pub port: u16,
    pub url: String,
    _folder: Scratch,
}

impl Hdfs {
    pub fn shared() -> &'static Self {
        // The client has a runtime of its own, which must not start inside that of a test.
        static SHARED: LazyLock<Hdfs> = LazyLock::new(|| std::thread::spawn(Hdfs::start).join().unwrap());
        &SHARED
    }

    fn start() -> Self {
        let (folder, port) = (Scratch::default(), free_port());
        let (url, address) = (format!("hdfs://127.0.0.1:{port}"), || format!("127.0.0.1:{}", free_port()));
        let settings = [
            ("fs.defaultFS", url.clone()),
            ("hadoop.tmp.dir", folder.display().to_string()),
            ("dfs.namenode.http-address", address()),
            ("dfs.datanode.address", address()),
            ("dfs.datanode.ipc.address", address()),
            ("dfs.datanode.http.address", address()),
            ("dfs.datanode.hostname", "127.0.0.1".to_owned()),
            ("dfs.namenode.datanode.registration.ip-hostname-check", "false".to_owned()),
            ("dfs.namenode.replication.considerLoad", "false".to_owned()),
            ("dfs.replication", "1".to_owned()),
            ("dfs.blocksize", "1048576".to_owned()),
            // These jars lack the library that WebHDFS needs, and the pages of the web servers.
            ("dfs.webhdfs.enabled", "false".to_owned()),
        ];
        let properties =
            settings.map(|(name, value)| format!("<property><name>{name}</name><value>{value}</value></property>"));
        fs::write(folder.join("core-site.xml"), format!("<configuration>{}</configuration>", properties.concat()))
            .unwrap();
        fs::copy(folder.join("core-site.xml"), folder.join("hdfs-site.xml")).unwrap();
        for app in ["hdfs", "datanode", "static"] {
            fs::create_dir_all(folder.join(format!("webapps/{app}/WEB-INF"))).unwrap();
            fs::write(folder.join(format!("webapps/{app}/WEB-INF/web.xml")), "<web-app/>").unwrap();
        }
        let node = |class: &str| java(&folder, &format!("org.apache.hadoop.hdfs.server.{class}"));
        output_of(node("namenode.NameNode").args(["-format", "-nonInteractive"]));
        let mut nodes = ["namenode.NameNode", "datanode.DataNode"]
            .map(|class| Daemon::start(&mut node(class), &folder.join(format!("{class}.log"))));
        nodes[0].wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        let client = client(&url);
        nodes[1].wait_until(|| {
            let _ = client.delete("/ready", false);
            let file = client.create("/ready", WriteOptions::default());
            file.and_then(|mut file| file.write_bytes("text".into()).and_then(|_| file.close())).is_ok()
        });
        client.set_permission("/", 0o777).unwrap();
        Self { _nodes: nodes, port, url, _folder: folder }
    }

    pub fn client(&self) -> Client {
        client(&self.url)
    }
}

fn client(url: &str) -> Client {
    ClientBuilder::new().with_url(url).with_user(SUPERUSER).build().unwrap()
}

/// Runs statements in one start of Spark, in China's zone, with Hive's own readers and writers for every table.
/// Rows come back a line each, with tabs between columns.
pub fn hive(sql: &str) -> String {
    let folder = Scratch::default();
    fs::write(folder.join("script.sql"), sql).unwrap();
    let mut spark = java(&folder, "org.apache.spark.deploy.SparkSubmit");
    for setting in [
        "spark.ui.enabled=false",
        "spark.driver.host=127.0.0.1",
        "spark.sql.shuffle.partitions=1",
        "spark.sql.codegen.wholeStage=false",
        "spark.sql.hive.convertMetastoreOrc=false",
        "spark.sql.hive.convertMetastoreParquet=false",
        "spark.hadoop.dfs.replication=1",
        &format!("spark.hadoop.hive.exec.scratchdir={}/scratch", folder.display()),
        "spark.hadoop.javax.jdo.option.ConnectionURL=jdbc:derby:memory:metastore;create=true",
    ] {
        spark.args(["--conf", setting]);
    }
    spark.args(["--master", "local[1]", "--class", "org.apache.spark.sql.hive.thriftserver.SparkSQLCLIDriver"]);
    output_of(spark.args(["spark-internal", "-S", "-f", "script.sql"]))
}
