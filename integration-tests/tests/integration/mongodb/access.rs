use drover_integration_tests::servers::certificates::Certificates;
use drover_integration_tests::servers::mongodb::{Database, Mongo};
use drover_integration_tests::{Drover, job};
use serde_json::json;

use super::{columns, copy};

#[test]
fn an_account_of_few_rights_copies_over_tls_and_recovers_from_a_kill() {
    let certificates = Certificates::default();
    let [authority, both] = ["ca.crt", "server.pem"].map(|file| certificates.path(file));
    let pem = ["server.crt", "server.key"].map(|file| std::fs::read(certificates.path(file)).unwrap());
    std::fs::write(&both, pem.concat()).unwrap();
    let server = Mongo::start(&[
        "--wiredTigerCacheSizeGB=0.25",
        "--auth",
        "--setParameter=scramSHA256IterationCount=5000",
        "--tlsMode=requireTLS",
        "--tlsAllowConnectionsWithoutCertificates",
        &format!("--tlsCertificateKeyFile={both}"),
        &format!("--tlsCAFile={authority}"),
    ]);
    let nobody = Database { options: format!("?tls=true&tlsCAFile={authority}"), ..server.database() };
    nobody.python("client.admin.command('createUser', 'root', pwd='root', roles=['root'])");
    let root = Database {
        login: "root:root@".to_owned(),
        options: format!("{}&authSource=admin", nobody.options),
        ..nobody.clone()
    };
    root.python(
        "grant = lambda name, *actions: {'resource': {'db': db.name, 'collection': name}, 'actions': actions}
        db.command('createRole', 'few', roles=[], privileges=[grant('numbers', 'find'), grant('t', 'insert', 'remove')])
        db.command('createUser', 'etl', pwd='p@ss:w/rd?', roles=['few'])
        db.numbers.insert_many({'n': n} for n in range(100))",
    );
    let login = json!({"userName": "etl", "userPassword": "p@ss:w/rd?"});
    let mut reader = nobody.reader("numbers", login.clone());
    reader["parameter"]["column"] = columns(&[("n", "long")]);
    reader["parameter"]["splitFactor"] = 1.into();

    let user = Drover::default();
    let file = user.save(&job(reader.clone(), nobody.writer("t", login.clone()), json!({})));
    let killed = user.command(&["run", file]).env("DROVER_FAILPOINT", "after-commit=kill").output().unwrap();
    assert_eq!(killed.status.code(), None, "{}", String::from_utf8_lossy(&killed.stderr));
    user.call(&["run", file, "--resume"]).succeeded();
    assert_eq!(root.python("sorted(one['n'] for one in db.t.find()) == list(range(100))"), true);

    copy(reader.clone(), nobody.writer("other", login)).failed_with(&["lacks the right to insert"]);
    let wrong = nobody.writer("t", json!({"userName": "etl", "userPassword": "guessed"}));
    assert!(!copy(reader.clone(), wrong).failed_with(&["cannot log in"]).stderr.contains("guessed"));
    let untrusting = Database { options: "?tls=true&serverSelectionTimeoutMS=500".to_owned(), ..nobody };
    copy(reader, untrusting.writer("t", json!({}))).failed_with(&["cannot reach MongoDB"]);
}
