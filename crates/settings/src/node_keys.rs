//! The table of node keys that take effect. Those that set a topic default come from the topic table.

use crate::key::Kind::{Between, Flag, Int, List, Long, OneOf, Secret, Short, SomeOf, Text};
use crate::key::{Key, keys};
use crate::topic_keys::TOPIC_KEYS;

keys! { NODE_KEYS:
    NODE_ID = "node.id", Int(0), "1", "This node's id. When it is unset, a node keeps the id of its directory, and a new one that joins gets a free id.";
    BROKER_ID = "broker.id", Int(-1), "-1", "The older name of `node.id`.";
    BROKER_RACK = "broker.rack", Text, "", "The rack that clients are told this node is in.";
    PROCESS_ROLES = "process.roles", SomeOf(&["broker", "controller"]), "broker,controller",
        "A `broker` holds replicas and serves clients. A `controller` may get a vote in the quorum.";
    QUORUM_VOTERS = "controller.quorum.voters", List, "",
        "`ID@HOST:PORT` of the nodes that found the cluster together. Any other node joins them.";
    QUORUM_BOOTSTRAP = "controller.quorum.bootstrap.servers", List, "", "The same without ids, when `controller.quorum.voters` is unset.";
    CLUSTER_JOIN = "cluster.join", List, "", "`HOST:PORT` of the node-to-node port of any member. `--join` sets it. Such a node never founds a cluster.";
    CLUSTER_SECRET = "cluster.secret", Secret, "", "Secrets, separated by commas. Two nodes trust each other if they share one.";
    CLUSTER_SECRET_FILE = "cluster.secret.file", Text, "", "A file that holds `cluster.secret`, which may also have one secret on each line.";
    CLUSTER_SUBJECTS = "cluster.ssl.subjects", Text, "",
        "The subjects of nodes' certificates, beside this node's own, separated by semicolons. `*` stands for text within one part: `CN=node-*,O=Acme`.";
    ELECTION_TIMEOUT_MS = "controller.quorum.election.timeout.ms", Between(50, 600_000), "500",
        "How long the quorum's leader may be silent before another is elected.";
    MAX_FEATURE_LEVEL = "cluster.feature.level.max", Between(1, 1000), "",
        "The highest [feature level](cluster.md#upgrading) that this node offers. By default its release's.";
    SESSION_TIMEOUT_MS = "broker.session.timeout.ms", Int(50), "1000", "How long a node may be silent before others take over its partitions.";
    CONTROLLED_SHUTDOWN = "controlled.shutdown.enable", Flag, "true", "Whether a stopping node first hands its partitions over.";
    LEADER_REBALANCE = "auto.leader.rebalance.enable", Flag, "true", "Whether leadership returns to a partition's first replica.";
    LEADER_REBALANCE_SECONDS = "leader.imbalance.check.interval.seconds", Long(1), "30",
        "How long a node must have been healthy before leadership returns to it.";
    REPLICA_LAG_MS = "replica.lag.time.max.ms", Between(200, 86_400_000), "2000",
        "How long a follower may make no progress before it leaves the in-sync replicas. One that does make progress may trail by this long, or by 30 s.";

    LISTENERS = "listeners", List, "PLAINTEXT://127.0.0.1:9092",
        "`NAME://HOST:PORT` to listen on. An empty host is every interface; port 0 is any free port.";
    ADVERTISED_LISTENERS = "advertised.listeners", List, "",
        "`NAME://HOST:PORT` that clients are told. By default the listener's address, with the machine's name for every interface.";
    PROTOCOL_MAP = "listener.security.protocol.map", Text,
        "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT",
        "`NAME:PROTOCOL` for each listener.";
    CONTROLLER_LISTENERS = "controller.listener.names", List, "",
        "The first is the node-to-node port. Without one, that is 9643, or any free port when 9643 is taken.";
    INTER_BROKER_LISTENER = "inter.broker.listener.name", Text, "",
        "With a secret but no controller listener, the node-to-node port is on this listener's host. By default the first. If it is named and has TLS, so has that port.";
    INTER_BROKER_PROTOCOL = "security.inter.broker.protocol", OneOf(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]), "PLAINTEXT",
        "Names that listener by its protocol.";
    HOST_NAME = "host.name", Text, "", "The host to listen on, when `listeners` is unset.";
    PORT = "port", Between(0, 65_535), "", "The port to listen on, when `listeners` is unset.";
    ADVERTISED_HOST_NAME = "advertised.host.name", Text, "", "The host that clients are told, when `advertised.listeners` is unset.";
    ADVERTISED_PORT = "advertised.port", Between(0, 65_535), "", "The port that clients are told, when `advertised.listeners` is unset.";

    HTTP_LISTENER = "http.listener", Text, "127.0.0.1:9644", "`HOST:PORT` of the HTTP API. It needs a token off loopback, and once Kafka's clients are authenticated or authorized.";
    REGISTRY_LISTENER = "registry.listener", Text, "", "`HOST:PORT` at which the schema registry is served at the root path too, with the TLS and the tokens of the HTTP API.";
    HTTP_ALLOWED_HOSTS = "http.allowed.hosts", List, "",
        "Names that requests may carry in `Host`, beside IP addresses, `localhost` and the listeners' hosts.";
    HTTP_ADMIN_TOKEN = "http.admin.token", Secret, "", "The administrator's token. When it is set, requests need it on loopback too.";
    HTTP_ADMIN_TOKEN_FILE = "http.admin.token.file", Text, "", "A file that holds `http.admin.token`.";
    CONNECTOR_ALLOWED_HOSTS = "connector.allowed.hosts", List, "", "Each `HOST:PORT` that a connector may call when its author is no administrator.";

    AUTHORIZER_CLASS = "authorizer.class.name", Text, "",
        "`org.apache.kafka.metadata.authorizer.StandardAuthorizer` turns ACLs on, for every node of the cluster.";
    SUPER_USERS = "super.users", Text, "",
        "`User:NAME;User:NAME` of the Kafka clients that no ACL binds.";
    ALLOW_EVERYONE = "allow.everyone.if.no.acl.found", Flag, "false",
        "Whether a resource that no ACL names is open to every Kafka client.";

    FLEET_BROKER_TRAFFIC = "fleet.broker.mb.per.second", Between(1, 100_000), "200",
        "The traffic that one broker of an [instance](instances.md) is meant for.";
    FLEET_MAX_INSTANCES = "fleet.max.instances", Between(1, 1000), "16",
        "The most instances.";
    FLEET_MAX_BROKERS = "fleet.max.brokers", Between(3, 10_000), "64",
        "The most brokers of all instances together.";
    FLEET_START_TIMEOUT_MS = "fleet.start.timeout.ms", Int(1000), "300000",
        "How long a broker may take to be ready on a new version before the update is rolled back.";
    FLEET_DIRECTORY = "fleet.directory", Text, "",
        "Where brokers that are local processes keep their settings, logs and data. By default `instances` in the first data directory.";
    FLEET_VERSIONS_DIRECTORY = "fleet.versions.directory", Text, "",
        "Each executable in it is a version that such brokers can run, named as its file.";
    FLEET_FIRST_PORT = "fleet.port.min", Between(1024, 65535), "20000",
        "The lowest port of such a broker. Each takes four.";
    FLEET_LAST_PORT = "fleet.port.max", Between(1024, 65535), "29999",
        "The highest.";
    FLEET_PRIVATE_HOST = "fleet.private.host", Text, "127.0.0.1",
        "Where their `vpc` endpoint listens, if the instance has a `vpc_cidr`.";
    FLEET_PUBLIC_HOST = "fleet.public.host", Text, "127.0.0.1",
        "Where their `internet` endpoint listens.";
    FLEET_DRIVER = "fleet.driver", OneOf(&["process", "kubernetes"]), "process",
        "Whether brokers are local processes, or [pods](deploying.md#instances-on-kubernetes).";
    KUBERNETES_CONFIG = "fleet.kubernetes.config", Text, "", "A kubeconfig file, whose current context is the API server to use.";
    KUBERNETES_IN_CLUSTER = "fleet.kubernetes.in.cluster", Flag, "false", "Use the API server and the service account of this node's own pod instead.";
    KUBERNETES_NAMESPACE = "fleet.kubernetes.namespace", Text, "", "The namespace of all instances.";
    KUBERNETES_IMAGE = "fleet.kubernetes.image", Text, "", "The brokers' image, without a tag.";
    KUBERNETES_VERSIONS = "fleet.kubernetes.versions", List, "", "The tags of that image that users may choose. The first is the default.";
    KUBERNETES_STORAGE_CLASS = "fleet.kubernetes.storage.class", Text, "", "The class of new volumes. By default the cluster's.";
    KUBERNETES_DOMAIN = "fleet.kubernetes.cluster.domain", Text, "cluster.local", "The cluster's DNS domain.";
    KUBERNETES_HTTP_NAMESPACES = "fleet.kubernetes.http.namespaces", List, "",
        "The namespaces that may reach the brokers' HTTP port: the fleet's, and any that scrape metrics. By default all. The port always needs a token.";
    HISTORY_INTERVAL_MS = "history.interval.ms", Between(100, 600_000), "30000", "How often traffic, lag and disk are sampled for their history.";
    LOGGING_FORMAT = "logging.format", OneOf(&["text", "json"]), "text", "`json` writes each line of the log as one JSON object.";

    NETWORK_THREADS = "network.threads", Between(1, 256), "",
        "Threads that serve Kafka connections. By default half the cores, from 1 to 8.";
    SEND_BUFFER = "socket.send.buffer.bytes", Int(-1), "-1", "A socket's send buffer. -1 leaves it to the operating system.";
    RECEIVE_BUFFER = "socket.receive.buffer.bytes", Int(-1), "-1", "A socket's receive buffer. -1 leaves it to the operating system.";
    LISTEN_BACKLOG = "socket.listen.backlog.size", Int(1), "1024", "Connections that may wait to be accepted.";
    REQUEST_MAX_BYTES = "socket.request.max.bytes", Int(1), "104857600", "The largest request.";
    MAX_CONNECTIONS = "max.connections", Int(0), "2147483647", "The most Kafka connections. The open-file limit caps them too.";
    MAX_PER_ADDRESS = "max.connections.per.ip", Int(0), "2147483647", "The most Kafka connections from one address. Further ones are closed.";
    MAX_BY_HOST = "max.connections.per.ip.overrides", Text, "", "`HOST:LIMIT` pairs that take the place of that limit.";
    MAX_CONNECTION_RATE = "max.connection.creation.rate", Int(0), "2147483647",
        "The most new Kafka connections per second. This and `max.connections` can also be set for one listener, after `listener.name.NAME.`.";
    NODE_PRODUCE_RATE = "node.producer.byte.rate", Long(1), "", "The bytes per second that the node takes from all clients together. By default there is no limit.";
    NODE_FETCH_RATE = "node.consumer.byte.rate", Long(1), "", "The bytes per second that the node gives to all consumers together. By default there is no limit.";
    NODE_RATES_FIXED = "node.byte.rate.fixed", Flag, "false", "Whether those two are refused as changes at run time, as on an [instance](instances.md).";
    MAX_IDLE_MS = "connections.max.idle.ms", Long(i64::MIN), "600000", "How long an idle connection stays open. -1 is no limit.";
    FRAME_STALL_MS = "frame.stall.timeout.ms", Long(1), "30000", "How long a frame may make no progress before its connection is dropped.";
    FETCH_MAX_BYTES = "fetch.max.bytes", Int(1024), "57671680", "The most bytes in a Fetch answer, unless its first batch is larger.";
    REPLICA_SELECTOR = "replica.selector.class", Text, "org.apache.kafka.common.replica.RackAwareReplicaSelector",
        "By default a consumer that sets `client.rack` reads from an in-sync replica in that rack. Any other value keeps it on the leader.";
    FETCH_SESSION_SLOTS = "max.incremental.fetch.session.cache.slots", Int(0), "1000", "The most fetch sessions.";
    DESCRIBE_PARTITION_LIMIT = "max.request.partition.size.limit", Int(1), "2000", "The most partitions in a page of DescribeTopicPartitions.";
    MEMORY_MAX_BYTES = "memory.max.bytes", Long(16 << 20), "268435456", "The budget for requests, answers, caches and decompression.";

    LOG_DIRS = "log.dirs", List, "", "The data directories. By default `log.dir`.";
    LOG_DIR = "log.dir", List, "./millrace-data", "The data directory, when `log.dirs` is unset.";
    DISK_CAPACITY = "disk.capacity.bytes", Long(1), "", "The space that the node may use. By default the whole file system.";
    DISK_FULL_POLICY = "disk.full.policy", OneOf(&["reject", "delete-oldest"]), "reject",
        "`reject` refuses writes when only a reserve is left. `delete-oldest` deletes the earliest stored messages, never from compacted or internal topics.";
    DISK_HIGH_WATERMARK = "disk.high.watermark.percent", Between(1, 99), "85", "The use above which local copies of uploaded messages are dropped, and then `delete-oldest` deletes.";
    CLOUD_URL = "cloud.url", Text, "",
        "The store of [cloud topics](cloud-storage.md): `file:///dir` or `s3://bucket/prefix`, the same on every node. A sole node has `cloud` in its first data directory by default.";
    CLOUD_ENDPOINT = "cloud.endpoint", Text, "", "The URL of the S3 server. By default Amazon's, in `cloud.region`.";
    CLOUD_REGION = "cloud.region", Text, "", "The bucket's region. By default `us-east-1`.";
    CLOUD_CA_FILE = "cloud.ssl.ca.file", Text, "", "A PEM file of the authorities that `cloud.endpoint` is checked against. By default the operating system's.";
    CLOUD_ACCESS_KEY = "cloud.access.key", Secret, "", "The id of the S3 access key.";
    CLOUD_SECRET_KEY = "cloud.secret.key", Secret, "", "Its secret.";
    CLOUD_SECRET_KEY_FILE = "cloud.secret.key.file", Text, "", "A file that holds `cloud.secret.key`.";
    CLOUD_CREDENTIALS = "cloud.credentials", OneOf(&["keys", "environment"]), "keys",
        "`environment` takes the keys from `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and `AWS_SESSION_TOKEN`, at the start.";
    RETENTION_MS = "log.retention.ms", Long(i64::MIN), "", "The default of `retention.ms`.";
    RETENTION_MINUTES = "log.retention.minutes", Int(i32::MIN), "", "The default of `retention.ms`, when `log.retention.ms` is unset.";
    RETENTION_HOURS = "log.retention.hours", Int(i32::MIN), "168", "The default of `retention.ms`, when neither of those is set.";
    ROLL_MS = "log.roll.ms", Long(1), "", "The default of `segment.ms`.";
    ROLL_HOURS = "log.roll.hours", Int(1), "168", "The default of `segment.ms`, when `log.roll.ms` is unset.";
    ROLL_JITTER_MS = "log.roll.jitter.ms", Long(0), "", "The default of `segment.jitter.ms`.";
    ROLL_JITTER_HOURS = "log.roll.jitter.hours", Int(0), "0", "The default of `segment.jitter.ms`, when `log.roll.jitter.ms` is unset.";
    FLUSH_INTERVAL_MS = "log.flush.interval.ms", Long(0), "", "The default of `flush.ms`.";
    FLUSH_SCHEDULER_MS = "log.flush.scheduler.interval.ms", Long(0), "9223372036854775807",
        "The default of `flush.ms`, when `log.flush.interval.ms` is unset.";
    RETENTION_CHECK_MS = "log.retention.check.interval.ms", Long(1), "300000", "How often retention is applied.";
    CLEANER_ENABLE = "log.cleaner.enable", Flag, "true", "Whether the node compacts. Without it, internal topics grow for ever.";
    CLEANER_BACKOFF_MS = "log.cleaner.backoff.ms", Long(0), "15000", "How long compaction rests when it has nothing to do.";
    PRODUCER_EXPIRATION_MS = "producer.id.expiration.ms", Int(1), "86400000", "How long an idle idempotent producer is remembered.";

    AUTO_CREATE_TOPICS = "auto.create.topics.enable", Flag, "true", "Whether using a topic creates it.";
    DELETE_TOPIC_ENABLE = "delete.topic.enable", Flag, "true", "Whether topics can be deleted.";
    NUM_PARTITIONS = "num.partitions", Int(1), "1", "The partitions of a topic that asks for no number.";
    REPLICATION_FACTOR = "default.replication.factor", Between(1, 32_767), "1", "The replicas of a topic that asks for no number. Unless it is set: 3, as far as there are nodes.";

    GROUP_MIN_SESSION_MS = "group.min.session.timeout.ms", Int(0), "6000", "The shortest session timeout that a consumer may ask for.";
    GROUP_MAX_SESSION_MS = "group.max.session.timeout.ms", Int(0), "1800000", "The longest session timeout that a consumer may ask for.";
    GROUP_INITIAL_DELAY_MS = "group.initial.rebalance.delay.ms", Int(0), "0", "How long a new group waits for more members.";
    GROUP_MAX_SIZE = "group.max.size", Int(1), "2147483647", "The most members in a classic group.";
    GROUP_CONSUMER_SESSION_MS = "group.consumer.session.timeout.ms", Int(1), "45000", "The default of `consumer.session.timeout.ms`.";
    GROUP_CONSUMER_MIN_SESSION_MS = "group.consumer.min.session.timeout.ms", Int(1), "45000", "The least that a group may set it to.";
    GROUP_CONSUMER_MAX_SESSION_MS = "group.consumer.max.session.timeout.ms", Int(1), "60000", "The most that a group may set it to.";
    GROUP_CONSUMER_HEARTBEAT_MS = "group.consumer.heartbeat.interval.ms", Int(1), "5000", "The default of `consumer.heartbeat.interval.ms`.";
    GROUP_CONSUMER_MIN_HEARTBEAT_MS = "group.consumer.min.heartbeat.interval.ms", Int(1), "5000", "The least that a group may set it to.";
    GROUP_CONSUMER_MAX_HEARTBEAT_MS = "group.consumer.max.heartbeat.interval.ms", Int(1), "15000", "The most that a group may set it to.";
    GROUP_CONSUMER_ASSIGNMENT_MS = "group.consumer.assignment.interval.ms", Int(0), "1000", "The default of `consumer.assignment.interval.ms`.";
    GROUP_CONSUMER_MIN_ASSIGNMENT_MS = "group.consumer.min.assignment.interval.ms", Int(0), "0", "The least that a group may set it to.";
    GROUP_CONSUMER_MAX_ASSIGNMENT_MS = "group.consumer.max.assignment.interval.ms", Int(0), "15000", "The most that a group may set it to.";
    GROUP_SHARE_SESSION_MS = "group.share.session.timeout.ms", Int(1), "45000", "The default of `share.session.timeout.ms`.";
    GROUP_SHARE_MIN_SESSION_MS = "group.share.min.session.timeout.ms", Int(1), "45000", "The least that a group may set it to.";
    GROUP_SHARE_MAX_SESSION_MS = "group.share.max.session.timeout.ms", Int(1), "60000", "The most that a group may set it to.";
    GROUP_SHARE_HEARTBEAT_MS = "group.share.heartbeat.interval.ms", Int(1), "5000", "The default of `share.heartbeat.interval.ms`.";
    GROUP_SHARE_MIN_HEARTBEAT_MS = "group.share.min.heartbeat.interval.ms", Int(1), "5000", "The least that a group may set it to.";
    GROUP_SHARE_MAX_HEARTBEAT_MS = "group.share.max.heartbeat.interval.ms", Int(1), "15000", "The most that a group may set it to.";
    GROUP_SHARE_ASSIGNMENT_MS = "group.share.assignment.interval.ms", Int(0), "1000", "The default of `share.assignment.interval.ms`.";
    GROUP_SHARE_MIN_ASSIGNMENT_MS = "group.share.min.assignment.interval.ms", Int(0), "0", "The least that a group may set it to.";
    GROUP_SHARE_MAX_ASSIGNMENT_MS = "group.share.max.assignment.interval.ms", Int(0), "15000", "The most that a group may set it to.";
    GROUP_SHARE_LOCK_MS = "group.share.record.lock.duration.ms", Between(1000, 3_600_000), "30000", "The default of `share.record.lock.duration.ms`.";
    GROUP_SHARE_MIN_LOCK_MS = "group.share.min.record.lock.duration.ms", Between(1000, 30_000), "15000", "The least that a group may set it to.";
    GROUP_SHARE_MAX_LOCK_MS = "group.share.max.record.lock.duration.ms", Between(30_000, 3_600_000), "60000", "The most that a group may set it to.";
    GROUP_SHARE_DELIVERIES = "group.share.delivery.count.limit", Between(2, 10), "5", "The default of `share.delivery.count.limit`.";
    GROUP_SHARE_MIN_DELIVERIES = "group.share.min.delivery.count.limit", Between(2, 5), "2", "The least that a group may set it to.";
    GROUP_SHARE_MAX_DELIVERIES = "group.share.max.delivery.count.limit", Between(5, 25), "10", "The most that a group may set it to.";
    GROUP_SHARE_LOCKS = "group.share.partition.max.record.locks", Between(100, 10_000), "2000", "The default of `share.partition.max.record.locks`.";
    GROUP_SHARE_MIN_LOCKS = "group.share.min.partition.max.record.locks", Between(100, 2000), "100", "The least that a group may set it to.";
    GROUP_SHARE_MAX_LOCKS = "group.share.max.partition.max.record.locks", Between(2000, 10_000), "4000", "The most that a group may set it to.";
    GROUP_SHARE_MAX_SESSIONS = "group.share.max.share.sessions", Int(1), "2000", "The most share sessions.";
    GROUP_CONSUMER_MAX_SIZE = "group.consumer.max.size", Int(1), "2147483647", "The most members in a consumer group.";
    GROUP_SHARE_MAX_SIZE = "group.share.max.size", Between(1, 1000), "200", "The most members in a share group.";
    GROUP_CONSUMER_ASSIGNORS = "group.consumer.assignors", SomeOf(&["uniform", "range"]), "uniform,range",
        "The assignors that consumers may ask for. The first is the default.";
    GROUP_MIGRATION_POLICY = "group.consumer.migration.policy", OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]), "bidirectional",
        "Whether a group with members may go from the classic protocol to the consumer protocol (`upgrade`), and back.";
    OFFSET_METADATA_MAX_BYTES = "offset.metadata.max.bytes", Int(0), "4096", "The longest note on a committed offset.";
    OFFSETS_COMMIT_TIMEOUT_MS = "offsets.commit.timeout.ms", Int(1), "5000", "How long a commit may wait for its write.";
    OFFSETS_RETENTION_MINUTES = "offsets.retention.minutes", Int(1), "10080", "How long an empty group keeps its offsets.";
    OFFSETS_RETENTION_CHECK_MS = "offsets.retention.check.interval.ms", Long(1), "600000", "How often offsets are expired.";
    OFFSETS_PARTITIONS = "offsets.topic.num.partitions", Int(1), "50", "The partitions of `__consumer_offsets`, when it is created.";
    OFFSETS_REPLICATION_FACTOR = "offsets.topic.replication.factor", Short(1), "3", "Its replicas, as far as there are nodes.";
    OFFSETS_SEGMENT_BYTES = "offsets.topic.segment.bytes", Int(1), "104857600", "Its `segment.bytes`.";
    TRANSACTION_MAX_TIMEOUT_MS = "transaction.max.timeout.ms", Int(1), "900000", "The longest `transaction.timeout.ms` that a producer may ask for.";
    TRANSACTIONAL_ID_EXPIRATION_MS = "transactional.id.expiration.ms", Int(1), "604800000", "How long a transactional id is kept without a transaction.";
    TRANSACTION_LOG_PARTITIONS = "transaction.state.log.num.partitions", Int(1), "50", "The partitions of `__transaction_state`, when it is created.";
    TRANSACTION_LOG_REPLICATION_FACTOR = "transaction.state.log.replication.factor", Short(1), "3", "Its replicas, as far as there are nodes.";
    TRANSACTION_LOG_MIN_ISR = "transaction.state.log.min.isr", Int(1), "2", "Its `min.insync.replicas`. Unless this is set, it has the default of other topics.";
    TRANSACTION_LOG_SEGMENT_BYTES = "transaction.state.log.segment.bytes", Int(1), "104857600", "Its `segment.bytes`.";

    SASL_MECHANISMS = "sasl.enabled.mechanisms", List, "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "What a SASL listener offers: these, and `OAUTHBEARER`.";
    SASL_MAX_BYTES = "sasl.server.max.receive.size", Int(1), "65536",
        "The largest frame before and during a login.";
    SASL_TIMEOUT_MS = "sasl.authentication.timeout.ms", Int(1), "30000",
        "How long a login may take.";
    FAILED_LOGIN_DELAY_MS = "connection.failed.authentication.delay.ms", Int(0), "100",
        "How long the answer to a failed login waits at least. 0 turns all slowing of logins off.";
    MAX_REAUTH_MS = "connections.max.reauth.ms", Long(0), "0",
        "How long a SASL connection is served before it must log in again. 0 is no limit.";
    SASL_HANDLER = "sasl.server.callback.handler.class", Text, "",
        "Kafka's own classes for PLAIN, SCRAM and signed tokens are built in. Any other stops the start.";
    JWT_VALIDATOR = "sasl.oauthbearer.jwt.validator.class", Text, "",
        "Kafka's own classes for brokers are built in. Any other stops the start.";
    JWKS_URL = "sasl.oauthbearer.jwks.endpoint.url", Text, "",
        "The `https`, `http` or `file` URL of the keys that sign tokens.";
    JWKS_CA_FILE = "sasl.oauthbearer.jwks.endpoint.ca.file", Text, "",
        "A PEM file of the authorities that vouch for that URL, in place of the system's.";
    JWKS_REFRESH_MS = "sasl.oauthbearer.jwks.endpoint.refresh.ms", Long(1), "3600000",
        "How often the keys are read.";
    JWKS_RETRY_MS = "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", Long(1), "100",
        "The pause after a reading that failed. It doubles each time.";
    JWKS_RETRY_MAX_MS = "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", Long(1), "10000",
        "The longest such pause.";
    JWT_ISSUER = "sasl.oauthbearer.expected.issuer", Text, "",
        "What a token's `iss` must be.";
    JWT_AUDIENCE = "sasl.oauthbearer.expected.audience", List, "",
        "A token's `aud` must name one of these.";
    JWT_ANY_ISSUER = "sasl.oauthbearer.allow.unverified.issuer", Flag, "false",
        "Whether the expected issuer may be unset.";
    JWT_ANY_AUDIENCE = "sasl.oauthbearer.allow.unverified.audience", Flag, "false",
        "Whether the expected audience may be unset.";
    JWT_SKEW_SECONDS = "sasl.oauthbearer.clock.skew.seconds", Int(0), "30",
        "How far the issuer's clock may be off.";
    JWT_SUBJECT = "sasl.oauthbearer.sub.claim.name", Text, "sub",
        "The claim that names a token's user.";
}

pub(crate) const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

/// Topic defaults that several node keys can set, each with its unit. The first that has a value wins.
const SYNONYMS: &[&[(&Key, i64)]] = &[
    &[(RETENTION_MS, 1), (RETENTION_MINUTES, MINUTE_MS), (RETENTION_HOURS, HOUR_MS)],
    &[(ROLL_MS, 1), (ROLL_HOURS, HOUR_MS)],
    &[(ROLL_JITTER_MS, 1), (ROLL_JITTER_HOURS, HOUR_MS)],
    &[(FLUSH_INTERVAL_MS, 1), (FLUSH_SCHEDULER_MS, 1)],
];

/// The synonyms that `name` is one of, if it has any.
pub(crate) fn synonyms(name: &str) -> Option<&'static [(&'static Key, i64)]> {
    SYNONYMS.iter().copied().find(|group| group.iter().any(|(key, _)| key.name == name))
}

/// Every node key that takes effect.
pub(crate) fn all() -> impl Iterator<Item = Key> {
    let topic_defaults = TOPIC_KEYS
        .iter()
        .filter(|key| !key.node_name.is_empty() && synonyms(key.node_name).is_none());
    NODE_KEYS
        .iter()
        .chain(crate::tls::TLS_KEYS)
        .map(|key| **key)
        .chain(topic_defaults.map(|key| Key { name: key.node_name, ..**key }))
}

pub(crate) fn find(name: &str) -> Option<Key> {
    all().find(|key| key.name == name)
}
