//! A node's typed settings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use crate::changes::Changes;
use crate::connections::ConnectionLimits;
use crate::error::nearest;
use crate::foreign_keys::{self, Treatment};
use crate::group::{self, GroupConfig};
use crate::key::Case;
use crate::listeners::client_listeners;
use crate::node_keys::{self, *};
use crate::topic_keys::{MIN_INSYNC_REPLICAS, UNCLEAN_ELECTION};
use crate::values::Values;
use crate::{
    Address, ClusterSettings, Listener, Notice, Secret, SettingError, scopes, secret, topic,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFullPolicy {
    Reject,
    DeleteOldest,
}

/// Each field is named after its key, which `docs/settings.md` explains.
#[derive(Clone, Debug)]
pub struct Settings {
    pub node_id: i32,
    /// No key gave the id, so a data directory or the cluster may give another.
    pub node_id_is_default: bool,
    pub broker_rack: Option<String>,
    /// The listeners for clients. Empty only without the broker role.
    pub listeners: Vec<Listener>,
    pub cluster: ClusterSettings,
    pub authorizer: Option<crate::Authorizer>,

    pub http_listener: Address,
    pub registry_listener: Option<Address>,
    pub http_tls: Option<crate::TlsSettings>,
    pub http_allowed_hosts: Vec<String>,
    pub http_admin_token: Option<Secret>,
    pub connector_allowed_hosts: Vec<String>,

    pub fleet: crate::FleetSettings,

    pub history_interval: Duration,
    /// `logging.format` is `json`.
    pub logs_json: bool,

    pub network_threads: usize,
    /// `None` leaves it to the operating system.
    pub socket_send_buffer_bytes: Option<usize>,
    /// `None` leaves it to the operating system.
    pub socket_receive_buffer_bytes: Option<usize>,
    pub socket_listen_backlog_size: u32,
    pub socket_request_max_bytes: usize,
    pub connections: ConnectionLimits,
    pub node_rates: crate::NodeRates,
    pub connections_max_idle: Option<Duration>,
    pub frame_stall_timeout: Duration,
    /// `connection.failed.authentication.delay.ms`.
    pub failed_login_delay: Duration,
    pub fetch_max_bytes: usize,
    /// `replica.selector.class` is the rack-aware one.
    pub selects_replicas_by_rack: bool,
    pub max_incremental_fetch_session_cache_slots: usize,
    pub max_request_partition_size_limit: usize,
    pub memory_max_bytes: usize,

    /// Never empty.
    pub log_dirs: Vec<PathBuf>,
    pub disk_capacity_bytes: Option<u64>,
    pub disk_full_policy: DiskFullPolicy,
    pub disk_high_watermark_percent: u8,
    pub cloud: crate::CloudSettings,
    pub log_retention_check_interval: Duration,
    /// `None` when `log.cleaner.enable` is off.
    pub log_cleaner_backoff: Option<Duration>,
    pub replica_lag_time_max: Duration,
    pub producer_id_expiration_ms: i64,

    pub broker_session_timeout: Duration,
    pub controlled_shutdown_enable: bool,
    /// `None` when `auto.leader.rebalance.enable` is off.
    pub leader_imbalance_check_interval: Option<Duration>,
    /// `None` means 2, and 1 below three replicas.
    pub min_insync_replicas: Option<u16>,
    pub unclean_leader_election_enable: bool,

    pub auto_create_topics_enable: bool,
    pub delete_topic_enable: bool,
    pub num_partitions: i32,
    /// `None` means three, as far as there are nodes.
    pub default_replication_factor: Option<i16>,

    pub group_min_session_timeout_ms: i32,
    pub group_max_session_timeout_ms: i32,
    pub group_initial_rebalance_delay_ms: i32,
    pub group_max_size: usize,
    pub group_consumer_max_size: usize,
    pub group_share_max_size: usize,
    pub group_share_max_sessions: usize,
    pub group_consumer_assignors: Vec<String>,
    /// With the next, `group.consumer.migration.policy`.
    pub group_consumer_may_upgrade: bool,
    pub group_consumer_may_downgrade: bool,
    pub offset_metadata_max_bytes: usize,
    pub offsets_commit_timeout: Duration,
    pub offsets_retention_ms: i64,
    pub offsets_retention_check_interval: Duration,
    pub offsets_topic_num_partitions: i32,
    pub offsets_topic_replication_factor: i16,
    pub offsets_topic_segment_bytes: u64,

    pub transaction_max_timeout_ms: i32,
    pub transactional_id_expiration_ms: i64,
    pub transaction_log_num_partitions: i32,
    pub transaction_log_replication_factor: i16,
    pub transaction_log_min_isr: Option<i32>,
    pub transaction_log_segment_bytes: u64,

    /// What the node was started with.
    pub(crate) values: Values,
    pub(crate) changes: Changes,
    /// What node keys have made of the topic keys' defaults.
    pub(crate) topic_defaults: Values,
    pub(crate) group_defaults: GroupConfig,
}

impl Settings {
    /// Checks keys and values from any source. Of two values for one key, the later wins.
    pub fn load<K: Into<String>, V: Into<String>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<(Self, Vec<Notice>), SettingError> {
        let pairs: BTreeMap<String, String> =
            pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        let mut connections = ConnectionLimits::default();
        let (values, mut notices) = sort_keys(&pairs, &mut connections)?;
        let settings = Self::from_values(values, connections, &mut notices)?;
        if pairs.contains_key("zookeeper.connect") && settings.cluster.seeds.is_empty() {
            notices.push(Notice::AloneWithoutZooKeeper);
        }
        Ok((settings, notices))
    }

    /// The protocol of a listener of any node. As in Kafka, a name means the same on all.
    pub fn protocol_of(&self, listener: &str) -> Option<crate::SecurityProtocol> {
        crate::SecurityProtocol::mapped(&self.values, listener)
    }

    /// Takes the id that the node has in its cluster, in place of the default.
    pub fn adopt_node_id(&mut self, id: i32) {
        self.node_id = id;
        self.values.set(NODE_ID, id.to_string());
    }

    fn from_values(
        mut values: Values,
        mut connections: ConnectionLimits,
        notices: &mut Vec<Notice>,
    ) -> Result<Self, SettingError> {
        let node_id = node_id(&values)?;
        let node_id_is_default = values.given(NODE_ID).is_none()
            && values.get::<i32>(BROKER_ID) == -1
            && values.list(QUORUM_VOTERS).next().is_none();
        values.set(NODE_ID, node_id.to_string());
        let listeners = client_listeners(&values)?;
        values.check_order(GROUP_MIN_SESSION_MS, GROUP_MAX_SESSION_MS)?;
        topic::check_defaults(&values)?;
        ConnectionLimits::check(&values)?;
        connections.read_node_wide(&values);
        values.check_below(GROUP_CONSUMER_HEARTBEAT_MS, GROUP_CONSUMER_SESSION_MS)?;
        values.check_below(GROUP_SHARE_HEARTBEAT_MS, GROUP_SHARE_SESSION_MS)?;
        let migration = values.text(GROUP_MIGRATION_POLICY);
        let positive = |key| values.optional::<usize>(key).filter(|number| *number > 0);
        Ok(Self {
            node_id,
            node_id_is_default,
            broker_rack: values.optional(BROKER_RACK),
            authorizer: crate::Authorizer::read(&values)?,
            cluster: ClusterSettings::new(&values, node_id, &listeners, notices)?,
            listeners,

            http_listener: Address::parse(values.text(HTTP_LISTENER))
                .ok_or_else(|| values.invalid(HTTP_LISTENER, "expected HOST:PORT"))?,
            registry_listener: match values.text(REGISTRY_LISTENER) {
                "" => None,
                text => Some(
                    Address::parse(text)
                        .ok_or_else(|| values.invalid(REGISTRY_LISTENER, "expected HOST:PORT"))?,
                ),
            },
            http_tls: crate::TlsSettings::of_http(&values)?,
            http_allowed_hosts: values.list(HTTP_ALLOWED_HOSTS).map(str::to_owned).collect(),
            http_admin_token: admin_token(&values)?,
            connector_allowed_hosts: values
                .list(CONNECTOR_ALLOWED_HOSTS)
                .map(str::to_owned)
                .collect(),

            fleet: crate::FleetSettings::new(&values, &log_dirs(&values)?)?,

            history_interval: values.millis(HISTORY_INTERVAL_MS),
            logs_json: values.text(LOGGING_FORMAT) == "json",

            network_threads: positive(NETWORK_THREADS).unwrap_or_else(half_the_cores),
            socket_send_buffer_bytes: positive(SEND_BUFFER),
            socket_receive_buffer_bytes: positive(RECEIVE_BUFFER),
            socket_listen_backlog_size: values.get(LISTEN_BACKLOG),
            socket_request_max_bytes: values.get(REQUEST_MAX_BYTES),
            connections,
            node_rates: crate::NodeRates::new(&values),
            connections_max_idle: positive(MAX_IDLE_MS).map(|_| values.millis(MAX_IDLE_MS)),
            frame_stall_timeout: values.millis(FRAME_STALL_MS),
            failed_login_delay: values.millis(FAILED_LOGIN_DELAY_MS),
            fetch_max_bytes: values.get(FETCH_MAX_BYTES),
            selects_replicas_by_rack: values.text(REPLICA_SELECTOR) == REPLICA_SELECTOR.default,
            max_incremental_fetch_session_cache_slots: values.get(FETCH_SESSION_SLOTS),
            max_request_partition_size_limit: values.get(DESCRIBE_PARTITION_LIMIT),
            memory_max_bytes: values.optional(MEMORY_MAX_BYTES).unwrap_or(usize::MAX),

            log_dirs: log_dirs(&values)?,
            disk_capacity_bytes: values.optional(DISK_CAPACITY),
            disk_full_policy: match values.text(DISK_FULL_POLICY) {
                "delete-oldest" => DiskFullPolicy::DeleteOldest,
                _ => DiskFullPolicy::Reject,
            },
            disk_high_watermark_percent: values.get(DISK_HIGH_WATERMARK),
            cloud: crate::CloudSettings::new(&values)?,
            log_retention_check_interval: values.millis(RETENTION_CHECK_MS),
            log_cleaner_backoff: values
                .get::<bool>(CLEANER_ENABLE)
                .then(|| values.millis(CLEANER_BACKOFF_MS)),
            replica_lag_time_max: values.millis(REPLICA_LAG_MS),
            producer_id_expiration_ms: values.get(PRODUCER_EXPIRATION_MS),

            broker_session_timeout: values.millis(SESSION_TIMEOUT_MS),
            controlled_shutdown_enable: values.get(CONTROLLED_SHUTDOWN),
            leader_imbalance_check_interval: values
                .get::<bool>(LEADER_REBALANCE)
                .then(|| Duration::from_secs(values.get(LEADER_REBALANCE_SECONDS))),
            min_insync_replicas: values
                .given(MIN_INSYNC_REPLICAS)
                .map(|_| values.optional(MIN_INSYNC_REPLICAS).unwrap_or(u16::MAX)),
            unclean_leader_election_enable: values.get(UNCLEAN_ELECTION),

            auto_create_topics_enable: values.get(AUTO_CREATE_TOPICS),
            delete_topic_enable: values.get(DELETE_TOPIC_ENABLE),
            num_partitions: values.get(NUM_PARTITIONS),
            default_replication_factor: values
                .given(REPLICATION_FACTOR)
                .map(|_| values.get(REPLICATION_FACTOR)),

            group_min_session_timeout_ms: values.get(GROUP_MIN_SESSION_MS),
            group_max_session_timeout_ms: values.get(GROUP_MAX_SESSION_MS),
            group_initial_rebalance_delay_ms: values.get(GROUP_INITIAL_DELAY_MS),
            group_max_size: values.get(GROUP_MAX_SIZE),
            group_consumer_max_size: values.get(GROUP_CONSUMER_MAX_SIZE),
            group_share_max_sessions: values.get(GROUP_SHARE_MAX_SESSIONS),
            group_share_max_size: values.get(GROUP_SHARE_MAX_SIZE),
            group_consumer_assignors: values
                .list(GROUP_CONSUMER_ASSIGNORS)
                .map(str::to_owned)
                .collect(),
            group_consumer_may_upgrade: matches!(migration, "bidirectional" | "upgrade"),
            group_consumer_may_downgrade: matches!(migration, "bidirectional" | "downgrade"),
            offset_metadata_max_bytes: values.get(OFFSET_METADATA_MAX_BYTES),
            offsets_commit_timeout: values.millis(OFFSETS_COMMIT_TIMEOUT_MS),
            offsets_retention_ms: values.get::<i64>(OFFSETS_RETENTION_MINUTES) * MINUTE_MS,
            offsets_retention_check_interval: values.millis(OFFSETS_RETENTION_CHECK_MS),
            offsets_topic_num_partitions: values.get(OFFSETS_PARTITIONS),
            offsets_topic_replication_factor: values.get(OFFSETS_REPLICATION_FACTOR),
            offsets_topic_segment_bytes: values.get(OFFSETS_SEGMENT_BYTES),

            transaction_max_timeout_ms: values.get(TRANSACTION_MAX_TIMEOUT_MS),
            transactional_id_expiration_ms: values.get(TRANSACTIONAL_ID_EXPIRATION_MS),
            transaction_log_num_partitions: values.get(TRANSACTION_LOG_PARTITIONS),
            transaction_log_replication_factor: values.get(TRANSACTION_LOG_REPLICATION_FACTOR),
            transaction_log_min_isr: (values.given(TRANSACTION_LOG_MIN_ISR))
                .map(|_| values.get(TRANSACTION_LOG_MIN_ISR)),
            transaction_log_segment_bytes: values.get(TRANSACTION_LOG_SEGMENT_BYTES),

            changes: Changes::default(),
            topic_defaults: topic::defaults(&values),
            group_defaults: GroupConfig::from_values(&group::defaults(&values)),
            values,
        })
    }
}

/// Checks the keys that take effect, and accounts for each of the others.
fn sort_keys(
    pairs: &BTreeMap<String, String>,
    connections: &mut ConnectionLimits,
) -> Result<(Values, Vec<Notice>), SettingError> {
    let (mut values, mut notices, mut no_effect) = (Values::default(), Vec::new(), Vec::new());
    for (name, text) in pairs {
        if let Some(key) = node_keys::find(name) {
            values.set(&key, key.canonical(text, Case::Any)?);
            continue;
        }
        if connections.read_for_listener(name, text)?
            || scopes::read(&mut values, name, text)?
            || crate::tls::read_key(&mut values, name, text)?
        {
            continue;
        }
        match foreign_keys::treatment(name, text) {
            Some(Treatment::Refuse { feature }) => {
                return Err(SettingError::unsupported(name, feature));
            }
            Some(Treatment::NoEffect) => no_effect.push(name.clone()),
            None => {
                let known = node_keys::all().map(|key| key.name).chain(foreign_keys::names());
                let nearest = topic::node_name(name).or_else(|| nearest(name, known));
                notices.push(Notice::Unknown { key: name.clone(), nearest });
            }
        }
    }
    if !no_effect.is_empty() {
        notices.push(Notice::NoEffect(no_effect));
    }
    Ok((values, notices))
}

fn node_id(values: &Values) -> Result<i32, SettingError> {
    let (id, older) = (values.get(NODE_ID), values.get(BROKER_ID));
    match values.given(NODE_ID) {
        _ if older == -1 || older == id => Ok(id),
        None => Ok(older),
        Some(_) => Err(values.invalid(BROKER_ID, format!("it differs from node.id ({id})"))),
    }
}

fn log_dirs(values: &Values) -> Result<Vec<PathBuf>, SettingError> {
    let key = if values.given(LOG_DIRS).is_some() { LOG_DIRS } else { LOG_DIR };
    let dirs: Vec<_> = values.list(key).map(PathBuf::from).collect();
    if dirs.is_empty() || dirs.iter().collect::<BTreeSet<_>>().len() < dirs.len() {
        return Err(values.invalid(key, "expected one or more directories, each named once"));
    }
    Ok(dirs)
}

fn admin_token(values: &Values) -> Result<Option<Secret>, SettingError> {
    let Some((key, token)) = secret::read(values, HTTP_ADMIN_TOKEN, HTTP_ADMIN_TOKEN_FILE)? else {
        return Ok(None);
    };
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(secret::invalid(key, "expected a token of printable ASCII, without spaces"));
    }
    Ok(Some(Secret(token)))
}

fn half_the_cores() -> usize {
    thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 8))
}
