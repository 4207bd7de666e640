//! Keeps the tables of `docs/settings.md` equal to the code's. `UPDATE_DOCS=1 cargo test` rewrites them.

use std::{env, fs};

use crate::changes::RUN_TIME_KEYS;
use crate::foreign_keys::{NO_EFFECT, REFUSED};
use crate::group::GROUP_KEYS;
use crate::key::{Key, Kind};
use crate::node_keys::NODE_KEYS;
use crate::topic_keys::TOPIC_KEYS;

const PAGE: &str = "../../docs/settings.md";
const MARK: &str = "<!-- The rest of this page is generated from the settings crate. -->\n";

fn code(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("`{text}`") }
}

fn row(key: &Key) -> String {
    let values = match key.kind {
        Kind::Short(min) => format!("{min} up"),
        Kind::Int(i32::MIN) | Kind::Long(i64::MIN) => "a number".to_owned(),
        Kind::Int(min) => format!("{min} up"),
        Kind::Long(min) => format!("{min} up"),
        Kind::Between(min, max) => format!("{min} to {max}"),
        other => other.expected(),
    };
    format!("| `{}` | {} | {values} | {} |", key.name, code(key.default), key.doc)
}

fn tables() -> String {
    let mut page =
        "\n## Node keys\n\n| key | default | values | meaning |\n|---|---|---|---|\n".to_owned();
    page.extend(NODE_KEYS.iter().map(|key| format!("{}\n", row(key))));
    page += "\n## TLS keys\n\nEach can also follow `listener.name.NAME.` or `http.`.\n\n";
    page += "| key | default | values | meaning |\n|---|---|---|---|\n";
    page.extend(crate::tls::TLS_KEYS.iter().map(|key| format!("{}\n", row(key))));
    page += "\n## Keys that follow `listener.name.NAME.`\n\n| key | default | values | meaning |\n|---|---|---|---|\n";
    let of_listeners = crate::scopes::ONLY_FOR_A_LISTENER.iter().copied().flatten();
    page.extend(of_listeners.map(|key| format!("{}\n", row(key))));
    page += "\n## Node keys that are set only at run time\n\n| key | default | values | meaning |\n|---|---|---|---|\n";
    page.extend(RUN_TIME_KEYS.iter().map(|key| format!("{}\n", row(key))));
    for (owner, keys) in [("Topic", TOPIC_KEYS), ("Group", GROUP_KEYS)] {
        page += &format!("\n## {owner} keys\n\n");
        page += "| key | default | values | meaning | node key for its default |\n|---|---|---|---|---|\n";
        page.extend(keys.iter().map(|key| format!("{} {} |\n", row(key), code(key.node_name))));
    }
    page +=
        "\n## Node keys that stop the start\n\n| key | unless it is | asks for |\n|---|---|---|\n";
    page.extend(REFUSED.iter().map(|(key, harmless, feature)| {
        let harmless = if harmless.is_empty() { "empty".to_owned() } else { code(harmless) };
        format!("| `{key}` | {harmless} | {feature} |\n")
    }));
    let no_effect: Vec<_> = NO_EFFECT.iter().map(|key| code(key)).collect();
    format!("{page}\n## Node keys without effect\n\n{}.\n", no_effect.join(", "))
}

#[test]
fn the_settings_page_shows_the_tables_that_the_code_uses() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, shown) = page.split_once(MARK).unwrap();
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(PAGE, format!("{prose}{MARK}{}", tables())).unwrap();
    }
    assert!(shown == tables(), "run UPDATE_DOCS=1 cargo test -p millrace-settings");
}
