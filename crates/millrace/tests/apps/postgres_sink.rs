//! `postgres-sink` against PostgreSQL.

use std::fs;

use millrace_harness::{Authority, BRISK, Cluster, Node, wait_for};
use serde_json::{Value, json};

use crate::connector_api::{Api, BINARY, SMALL};
use crate::postgres::Postgres;

fn url(postgres: &Postgres, login: &str) -> String {
    format!("postgres://{login}@127.0.0.1:{}/postgres", postgres.port())
}

#[test]
fn each_message_is_one_row_although_nodes_die_or_freeze_and_the_database_crashes() {
    let (mut postgres, mut cluster) =
        (Postgres::start(), Cluster::start(BINARY, 3, &[BRISK, SMALL].concat()));
    let api = Api::of(&cluster[1]);
    api.create_topics(6);
    api.create("postgres-sink", json!({"url": url(&postgres, "postgres"), "table": "sunk"}));
    api.wait_for_nodes(&[1, 2, 3]);
    let write = |rounds: usize| {
        for _ in 0..rounds {
            api.write(
                (0..600).map(|n| json!({"partition": n % 6, "value": json!({"n": n}).to_string()})),
            );
        }
    };
    write(5);
    cluster[3].kill();
    write(5);
    api.drain();
    cluster[3].restart();
    api.wait_for_nodes(&[1, 2, 3]);

    write(5);
    postgres.crash();
    write(2);
    assert!(api.error("running").contains("PostgreSQL"));
    postgres.recover();
    api.drain();

    write(5);
    cluster[2].freeze();
    write(2);
    api.drain();
    cluster[2].thaw();
    write(5);
    api.wait_for_nodes(&[1, 2, 3]);
    api.drain();
    let counts = "select count(*), count(distinct _offset), max(_offset) + 1 from sunk group by _partition order by _partition";
    let expected = String::from_iter(api.ends().iter().map(|end| format!("{end}|{end}|{end}\n")));
    assert_eq!(postgres.execute(counts), expected);

    // The database's position decides: a cursor that has fallen behind repeats nothing.
    let group = api.drain()["group"].as_str().expect("a group").to_owned();
    let reset = json!({"topic": "t", "to": "earliest", "force": true});
    api.0.post(&format!("/groups/{group}/reset"), reset).expect(200);
    api.drain();
    assert_eq!(postgres.execute(counts), expected);
}

#[test]
fn a_writer_that_was_overtaken_stores_nothing() {
    let (postgres, node) = (Postgres::start(), Node::start(BINARY, SMALL));
    let api = Api::of(&node);
    api.create_topics(1);
    api.create("postgres-sink", json!({"url": url(&postgres, "postgres"), "table": "sunk"}));
    api.write_values(&["a"]);
    api.drain();
    // What a successor would have left after it had stored the next message.
    postgres.execute("update millrace_positions set epoch = epoch + 1, next_offset = 2");
    api.write_values(&["b", "c"]);
    api.drain();
    assert_eq!(
        postgres.execute("select _offset, _value from sunk order by 1"),
        "0|\"a\"\n2|\"c\"\n"
    );
}

#[test]
fn a_table_may_have_the_name_of_a_type_and_gain_a_column() {
    let (postgres, node) = (Postgres::start(), Node::start(BINARY, SMALL));
    let api = Api::of(&node);
    api.create_topics(1);
    api.create("postgres-sink", json!({"url": url(&postgres, "postgres"), "table": "line"}));
    api.write_values(&[r#"{"n": 1}"#]);
    api.drain();
    postgres.execute("alter table line add column n integer");
    api.write_values(&[r#"{"n": 2}"#]);
    api.drain();
    assert_eq!(postgres.execute("select _offset, n from line order by 1"), "0|\n1|2\n");
}

#[test]
fn fields_fill_columns_and_hostile_names_stay_data_over_tls_with_a_password() {
    let (postgres, authority, node) =
        (Postgres::start(), Authority::new(), Node::start(BINARY, SMALL));
    let (api, table) = (Api::of(&node), r#"t"; drop table kept; --"#);
    let quoted = r#""t""; drop table kept; --""#;
    postgres.execute(&format!(
        r#"create table kept (); create table {quoted} (id serial, "a"");--" text, n numeric check (n > 0),
            colour text default 'red', _key text, _offset bigint);
        create user ann password 'hunter2'; grant create on schema public to ann;
        grant all on all tables in schema public to ann; grant all on all sequences in schema public to ann"#
    ));
    postgres.guard("ann", &authority.issue("postgres"));
    api.create_topics(1);
    let values = [
        r#"{"a\");--": "'); drop table kept; --", "n": 12345678901234567890.123456789}"#,
        r#"{"n": -1}"#,
        "\r\n{\"n\": 2,\n \"colour\": \"blue\"}\r\n",
        r#"{"x\" text); drop table kept; --": 1}"#,
        "no JSON",
        r#"{"n": "many"}"#,
        r#"{"a\");--": "\u0000"}"#,
        r#"{"n": 3}"#,
    ];
    api.write(values.map(|value| json!({"key": "k\0", "value": value})));
    let tls = json!({"ca": fs::read_to_string(authority.ca_file()).expect("a certificate")});
    api.create(
        "postgres-sink",
        json!({"url": url(&postgres, "ann:hunter1"), "table": table, "tls": tls}),
    );
    let error = api.error("failed");
    assert!(error.contains("password authentication failed"), "{error}");

    api.change(json!({"credentials": {"password": "hunter2"}}));
    api.ask_to("resume");
    let error = api.error("failed");
    assert!(
        error.contains("offset 1 of t-0 is bad") && error.contains("check constraint"),
        "{error}"
    );
    wait_for(|| postgres.execute(&format!("select count(*) from {quoted}")) == "1\n");

    api.change(json!({"dead_letter_topic": "dead"}));
    api.ask_to("resume");
    assert!(!api.drain().to_string().contains("hunter") && !node.log().contains("hunter"));
    assert_eq!(
        postgres
            .execute(&format!(r#"select _offset, "a"");--", n, colour from {quoted} order by id"#)),
        "0|'); drop table kept; --|12345678901234567890.123456789|red\n2||2|blue\n7||3|red\n"
    );
    let offset = |letter: &Value| letter["millrace.offset"].as_str().expect("an offset").to_owned();
    let mut dead = Vec::from_iter(api.dead_letters().iter().map(offset));
    dead.sort();
    assert_eq!(dead, ["1", "3", "4", "5", "6"]);
    assert_eq!(postgres.execute("select count(*) from kept"), "0\n");
}
