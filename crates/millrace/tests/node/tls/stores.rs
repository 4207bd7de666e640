//! The forms that certificates come in, and their reload.

use std::fs;

use kafka_protocol::messages::ApiVersionsRequest;
use millrace_harness::{Authority, Credential, wait_for};

use super::{Secured, assert_says, millrace};

#[test]
fn a_new_certificate_is_taken_without_a_restart_and_a_bad_one_is_not() {
    let authority = Authority::new();
    let live = authority.issue("first");
    let secured = Secured::start_with(
        authority,
        &[
            ("ssl.keystore.key.file", &live.key_file),
            ("ssl.keystore.certificate.chain.file", &live.certificate_file),
        ],
    );
    let install = |new: &Credential| {
        fs::copy(&new.key_file, &live.key_file).unwrap();
        fs::copy(&new.certificate_file, &live.certificate_file).unwrap();
    };
    let keeps_the_first = |why: &str| {
        wait_for(|| secured.node.log().contains(why));
        assert_eq!(secured.subject(), "CN=first");
    };
    let mut older = secured.connect(None).unwrap();

    fs::copy(secured.authority.issue("half").certificate_file, &live.certificate_file).unwrap();
    keeps_the_first("the private key belongs to none of the certificates");
    install(&secured.authority.issue_expired("old"));
    keeps_the_first("the new certificate has expired");
    let risks = format!("risks --url {}", secured.node.http_url());
    wait_for(|| millrace(&risks).unwrap().contains("Its new files were refused"));
    fs::remove_file(&live.key_file).unwrap();
    keeps_the_first("cannot read");

    install(&secured.authority.issue("second"));
    wait_for(|| secured.subject() == "CN=second");
    older.call(0, &ApiVersionsRequest::default());
}

#[test]
fn a_listeners_own_pem_text_wins_over_the_nodes_file_even_on_one_line() {
    let authority = Authority::new();
    let (shared, own) = (authority.issue("shared"), authority.issue("own"));
    let one_line = |path: &str| fs::read_to_string(path).unwrap().replace('\n', " ");
    let secured = Secured::start_with(
        authority,
        &[
            ("ssl.keystore.location", &shared.pem_file),
            ("listener.name.ssl.ssl.keystore.key", &one_line(&own.key_file)),
            ("listener.name.ssl.ssl.keystore.certificate.chain", &one_line(&own.certificate_file)),
        ],
    );
    assert_eq!(secured.subject(), "CN=own");
}

#[test]
fn a_pem_file_as_windows_saves_it_is_read() {
    let authority = Authority::new();
    let (file, own) = (authority.path("windows.pem"), authority.issue("node"));
    let text =
        format!("\u{feff}{}", fs::read_to_string(own.pem_file).unwrap().replace('\n', "\r\n"));
    fs::write(&file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    let secured = Secured::start_with(authority, &[("ssl.keystore.location", &file)]);
    assert_eq!(secured.subject(), "CN=node");
}

#[test]
fn a_store_that_cannot_be_used_stops_the_start_and_says_why() {
    let authority = Authority::new();
    let own = authority.issue("node");
    let (jks, junk) = (authority.path("old.jks"), authority.path("junk"));
    fs::write(&jks, [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2]).unwrap();
    fs::write(&junk, "hello").unwrap();
    for (keystore, more, words) in [
        (&jks, "", "keytool -importkeystore"),
        (&junk, "", "neither PEM nor PKCS12"),
        (&own.certificate_file, "", "holds no private key"),
        (&own.key_file, "", "holds no certificate"),
        (
            &own.pem_file,
            " --override http.ssl.client.auth=required",
            "http.ssl.truststore.location",
        ),
        (&own.pem_file, " --override http.ssl.cipher.suites=RC4", "TLS_AES_128_GCM_SHA256"),
    ] {
        let data = authority.path("data");
        let said = millrace(&format!(
            "serve --override log.dirs={data} --override http.listener=127.0.0.1:0 \
             --override http.ssl.keystore.location={keystore}{more}"
        ));
        assert_says(said.unwrap_err(), words);
    }
}
