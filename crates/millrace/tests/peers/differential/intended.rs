//! Where Millrace answers differently on purpose. `docs/compatibility.md` lists the same.

use crate::differential::report::Difference;

pub struct Intended {
    /// The sentence that the docs have for it.
    pub what: &'static str,
    /// Parts of `CASE: STEP`, of which one must match.
    steps: &'static [&'static str],
    is: fn(&Difference) -> bool,
}

impl Intended {
    pub fn covers(&self, step: &str, difference: &Difference) -> bool {
        self.steps.iter().any(|part| step.contains(part)) && (self.is)(difference)
    }
}

impl Difference {
    /// Whether the field at the end of the path has exactly these values in Kafka and in Millrace.
    fn is(&self, field: &str, kafka: &str, millrace: &str) -> bool {
        self.path.ends_with(field) && self.kafka == kafka && self.millrace == millrace
    }
}

const ANY_STEP: &[&str] = &[""];
const OWN_TOPIC_CONFIGS: [&str; 11] = [
    "[deletion.protection]",
    "[durability]",
    "[message.order]",
    "[mirror.source]",
    "[partitioning]",
    "[range.cooldown.ms]",
    "[range.lanes]",
    "[range.max.partitions]",
    "[range.merge.bytes.per.second]",
    "[range.split.bytes.per.second]",
    "[storage.engine]",
];

pub const INTENDED: &[Intended] = &[
    Intended {
        what: "Each feature has one level, and some have none.",
        steps: &["api versions: "],
        is: |it| {
            it.path.contains("_features[") && [it.kafka.as_str(), &it.millrace].contains(&"absent")
                || it.path.starts_with("supported_features[") && it.path.ends_with("min_version")
                || it.path.contains("_features[share.version]")
                || it.path == "finalized_features_epoch"
        },
    },
    Intended {
        what: "Three old versions are still served.",
        steps: &[
            "version: CreateTopics v1",
            "version: DeleteTopics v0",
            "version: DescribeConfigs v0",
        ],
        is: |it| it.is("", "closed", "\"answered\""),
    },
    Intended {
        what: "Bad input never gets UNKNOWN_SERVER_ERROR.",
        steps: &["produce bad batches: ", "metadata: by neither", "configs: an unknown operation"],
        is: |it| ["42", "76", "87"].iter().any(|code| it.is("error_code", "-1", code)),
    },
    Intended {
        what: "Fetch takes a negative partition limit as 0, and an unknown isolation level as `read_uncommitted`.",
        steps: &["partition limit: negative", "unknown isolation level"],
        is: |it| it.millrace != "-1",
    },
    Intended {
        what: "Metadata describes a topic that it has just created.",
        steps: &["auto-creation: first mention"],
        is: |it| {
            it.is("error_code", "3", "0")
                || it.path.ends_with("partitions[0]")
                || it.path.ends_with("topic_id")
        },
    },
    Intended {
        what: "Topics have eleven more configs.",
        steps: ANY_STEP,
        is: |it| it.kafka == "absent" && OWN_TOPIC_CONFIGS.iter().any(|key| it.path.ends_with(key)),
    },
    Intended {
        what: "An unset `min.insync.replicas` is reported as a default.",
        steps: ANY_STEP,
        is: |it| {
            it.is("[min.insync.replicas].config_source", "3", "5")
                || it.path.ends_with("[min.insync.replicas].synonyms")
        },
    },
    Intended {
        what: "Loggers and client metrics have no configs.",
        steps: &[
            "broker configs: loggers",
            "broker configs: client metrics",
            "config resources: of kinds []",
        ],
        is: |it| it.is("error_code", "0", "42") || it.path == "config_resources[8 1]",
    },
    Intended {
        what: "`NaN` is not a ratio.",
        steps: &["ratio=\"NaN\""],
        is: |it| it.is("error_code", "0", "40") || it.is("value", "\"NaN\"", "\"0.5\""),
    },
    Intended {
        what: "One request may create up to 100,000 partitions.",
        steps: &["create topics: 20,000 partitions"],
        is: |it| {
            it.is("error_code", "44", "0") || it.kafka == "-1" || it.path.ends_with("topic_id")
        },
    },
    Intended {
        what: "Internal topics cannot be changed.",
        steps: &["internal topics: grow", "internal topics: create"],
        is: |it| it.path.ends_with("error_code") && ["17", "44"].contains(&it.millrace.as_str()),
    },
    Intended {
        what: "Produce and DeleteRecords carry out and answer every entry of a request.",
        steps: &["produce addressing: repeats", "delete records: repeats"],
        is: |it| !it.path.ends_with("error_code"),
    },
    Intended {
        what: "On a partition that never held data, a producer must start at sequence 0.",
        steps: &["a late start on a new partition"],
        is: |it| it.is("error_code", "0", "45") || it.is("base_offset", "0", "-1"),
    },
    Intended {
        what: "A restart forgets nothing about a producer.",
        steps: &["restart: sequences: the fifth last", "restart: sequences: a gap after deleted"],
        is: |it| it.path.ends_with("error_code") || it.path.ends_with("base_offset"),
    },
    Intended {
        what: "A retried batch gets a log append time only where the topic uses one.",
        steps: ANY_STEP,
        is: |it| {
            it.path.ends_with("log_append_time_ms") && it.kafka != "now" && it.millrace == "-1"
        },
    },
    Intended {
        what: "A batch may be larger than `segment.bytes`.",
        steps: &["larger than a segment"],
        is: |it| it.millrace == "0",
    },
    Intended {
        what: "Records whose offsets are out of order are renumbered.",
        steps: &["offsets out of order, read back"],
        is: |it| it.path.ends_with("records"),
    },
    Intended {
        what: "A successful `read_committed` fetch always has a list of aborted transactions.",
        steps: &["random log: ", "read committed, no room"],
        is: |it| it.is("aborted_transactions", "None", "{}"),
    },
    Intended {
        what: "Compaction leaves different empty batches.",
        steps: &["compaction: from "],
        is: |it| it.path.ends_with("records") && it.kafka.contains(" x0 "),
    },
    Intended {
        what: "A fetch session reports a deleted topic's id as unknown.",
        steps: &["fetch sessions: the topic is deleted"],
        is: |it| it.is("error_code", "3", "100"),
    },
    Intended {
        what: "The lookup of the largest timestamp ignores deleted records.",
        steps: &["all deleted, -3"],
        is: |it| it.millrace == "-1",
    },
];
