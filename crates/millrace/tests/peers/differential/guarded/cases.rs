//! Requests to every API, each with the least that it needs. With their grants they run in this order.

use kafka_protocol::messages::*;
use millrace_harness::acls::{self, On, Op};
use millrace_harness::login::set_credential;
use millrace_harness::{Sharer, batch_of, requests, text};

use super::scene::*;
use super::walk::{Asker, Case, Grant};
use crate::differential::build::{self, BROKER, SET, TOPIC, changed, texts};

const SEE: Grant = (Op::Describe, On::Topic(ORDERS));
const READ: Grant = (Op::Read, On::Topic(ORDERS));
const WRITE: Grant = (Op::Write, On::Topic(ORDERS));
const PAY: Grant = (Op::Write, On::Transaction(PAYMENTS));
const INSPECT: Grant = (Op::Describe, On::Cluster);
const ALTER: Grant = (Op::Alter, On::Cluster);

const CONFIGS_WITHHELD: i32 = 29;
const LOG_DIR_NOT_FOUND: i32 = 57;
const ELECTION_NOT_NEEDED: i32 = 84;
const BROKER_ID_NOT_REGISTERED: i32 = 102;

const fn group(operation: Op, name: &'static str) -> Grant {
    (operation, On::Group(name))
}

/// A list of one element, which `change` fills in.
fn one<T: Default>(change: impl FnOnce(&mut T)) -> Vec<T> {
    vec![changed(T::default(), change)]
}

pub fn all(scene: &Scene) -> Vec<Case<'_>> {
    let parts = [shares(scene), groups(scene), transactions(scene), cluster(scene), topics(scene)];
    parts.into_iter().flatten().collect()
}

fn topics(Scene { orders, doomed, .. }: &Scene) -> Vec<Case<'_>> {
    let by_id = move |_: &mut Asker| {
        changed(requests::metadata(&[""]), |it| {
            let asked = &mut it.topics.as_mut().unwrap()[0];
            (asked.name, asked.topic_id) = (None, orders.id);
        })
    };
    let creation = |name| build::create_topics([requests::creatable(name, 1, &[])]);
    let configure = [(Op::AlterConfigs, On::Topic(ORDERS))];
    vec![
        Case::new(&[SEE], |_| requests::metadata(&[ORDERS])),
        Case::new(&[SEE], by_id).since(12),
        Case::new(&[SEE], |_| MetadataRequest::default().with_topics(None))
            .since(1)
            .revealing(ORDERS),
        Case::new(&[(Op::Describe, On::Topic(NEW)), (Op::Create, On::Topic(NEW))], |_| {
            requests::metadata(&[NEW])
        }),
        Case::new(&[SEE], |_| {
            DescribeTopicPartitionsRequest::default().with_topics(one(
                |it: &mut describe_topic_partitions_request::TopicRequest| it.name = text(ORDERS),
            ))
        }),
        Case::new(&[SEE], |_| DescribeTopicPartitionsRequest::default()).revealing(ORDERS),
        Case::new(&[WRITE], move |_| requests::produce(orders, 0, batch_of(&["more"]))),
        Case::new(&[READ], move |_| requests::fetch(orders, 0, 0)),
        Case::new(&[SEE], move |_| requests::list_offsets(orders, 0, requests::LATEST)),
        Case::new(&[SEE], move |_| build::epoch_end(orders, 0, -1, 0)),
        Case::new(&[READ], |_| {
            DescribeProducersRequest::default().with_topics(one(
                |it: &mut describe_producers_request::TopicRequest| {
                    (it.name, it.partition_indexes) = (text(ORDERS), vec![0]);
                },
            ))
        }),
        Case::new(&[(Op::DescribeConfigs, On::Topic(ORDERS))], |_| {
            build::describe_configs(TOPIC, ORDERS, None)
        }),
        Case::new(&configure, |_| {
            build::change_configs(TOPIC, ORDERS, &[(SET, "flush.ms", Some("7"))])
        }),
        Case::new(&configure, |_| {
            AlterConfigsRequest::default().with_resources(one(
                |it: &mut alter_configs_request::AlterConfigsResource| {
                    (it.resource_type, it.resource_name) = (TOPIC, text(ORDERS));
                },
            ))
        }),
        Case::new(&[(Op::Alter, On::Topic(ORDERS))], move |_| build::grow(&[(orders, 2)])),
        Case::new(&[(Op::Delete, On::Topic(ORDERS))], move |_| {
            build::delete_records(&[(orders, 0, 1)])
        }),
        Case::new(
            &[(Op::Create, On::Topic("made")), (Op::DescribeConfigs, On::Topic("made"))],
            move |_| creation("made").with_validate_only(true),
        )
        .since(5),
        Case::new(&[(Op::Create, On::Cluster)], move |_| creation("made"))
            .answered_with(CONFIGS_WITHHELD),
        Case::new(&[(Op::Delete, On::Topic("made"))], |it| {
            build::delete_topics(it.version, &["made"])
        }),
        Case::new(&[(Op::Delete, On::Topic(DOOMED))], move |_| {
            changed(build::delete_topics(6, &[""]), |it| {
                (it.topics[0].name, it.topics[0].topic_id) = (None, doomed.id)
            })
        })
        .since(6),
    ]
}

fn groups(Scene { orders, classic_member, .. }: &Scene) -> Vec<Case<'_>> {
    let member = [group(Op::Read, CLASSIC)];
    let place = [(orders, 0, 5)];
    vec![
        Case::new(&[group(Op::Describe, PARKED)], |it| {
            build::find_coordinator(it.version, 0, &[PARKED])
        }),
        Case::new(&[group(Op::Describe, PARKED)], |_| ListGroupsRequest::default())
            .revealing(PARKED),
        Case::new(&[INSPECT], |_| ListGroupsRequest::default()).revealing(PARKED),
        Case::new(&[group(Op::Describe, CLASSIC)], |_| build::describe_groups(&[CLASSIC])),
        Case::new(&[group(Op::Read, "joined")], |it| {
            join("joined").with_group_instance_id((it.version >= 5).then(|| text("only")))
        }),
        Case::new(&member, move |it| {
            let named = |name| (it.version >= 5).then(|| text(name));
            SyncGroupRequest::default()
                .with_group_id(text(CLASSIC))
                .with_generation_id(1)
                .with_member_id(classic_member.clone())
                .with_protocol_type(named("workers"))
                .with_protocol_name(named("plain"))
        }),
        Case::new(&member, move |_| {
            HeartbeatRequest::default()
                .with_group_id(text(CLASSIC))
                .with_generation_id(1)
                .with_member_id(classic_member.clone())
        }),
        Case::new(&member, move |it| {
            let request = LeaveGroupRequest::default().with_group_id(text(CLASSIC));
            match it.version {
                ..3 => request.with_member_id(classic_member.clone()),
                _ => request.with_members(one(|it: &mut leave_group_request::MemberIdentity| {
                    it.member_id = classic_member.clone()
                })),
            }
        }),
        Case::new(&[group(Op::Read, "subscribed"), SEE], |_| subscribe("subscribed")),
        Case::new(&[group(Op::Describe, MODERN), SEE], |_| {
            ConsumerGroupDescribeRequest::default().with_group_ids(texts(&[MODERN]))
        }),
        Case::new(&[group(Op::Read, PARKED), READ], move |_| build::commit(PARKED, &place)),
        Case::new(&[group(Op::Describe, PARKED), SEE], move |it| {
            build::committed(it.version, PARKED, Some(&place[..]))
        }),
        Case::new(&[group(Op::Describe, PARKED), SEE], |it| {
            build::committed(it.version.min(9), PARKED, None)
        })
        .since(2)
        .revealing("committed_offset: "),
        Case::new(&[group(Op::Delete, PARKED), READ], move |_| {
            build::delete_offsets(PARKED, &place)
        }),
        Case::new(&[group(Op::Delete, SPARE)], |_| build::delete_groups(&[SPARE])),
        Case::new(&[group(Op::DescribeConfigs, PARKED)], |_| {
            build::describe_configs(GROUP, PARKED, None)
        }),
        Case::new(&[group(Op::AlterConfigs, PARKED)], |_| {
            Sharer::configure(PARKED, &[("share.auto.offset.reset", "earliest")])
        }),
    ]
}

fn shares(Scene { orders, .. }: &Scene) -> Vec<Case<'_>> {
    // Only its requests are used. They go by the asker's connection.
    let sharer = move |asker: &Asker, group: &str| {
        let address = asker.client.stream().peer_addr().unwrap().to_string();
        Sharer::new(millrace_harness::Client::connect(&address), group, &asker.name, orders)
    };
    let consume = [group(Op::Read, SHARED), READ];
    vec![
        Case::new(&[group(Op::Read, "sharing"), SEE], move |it| {
            sharer(it, "sharing").heartbeat_request()
        }),
        Case::new(&[group(Op::Describe, SHARED), SEE], |_| {
            ShareGroupDescribeRequest::default().with_group_ids(texts(&[SHARED]))
        }),
        Case::new(&consume, move |it| {
            let mut sharer = sharer(it, SHARED);
            // It opens the session, and with the grants it acquires the record.
            _ = it.client.try_call(it.version, &sharer.fetch_request(&[]).with_max_wait_ms(1000));
            sharer.acknowledge_request(&[(0, 0, &[Sharer::RELEASE])])
        }),
        Case::new(&consume, move |it| sharer(it, SHARED).fetch_request(&[])),
        Case::new(&[group(Op::Describe, IDLE), SEE], |_| share_offsets(IDLE)).revealing(ORDERS),
        Case::new(&[group(Op::Describe, IDLE), SEE], |_| {
            changed(share_offsets(IDLE), |it| {
                it.groups[0].topics = Some(one(|it: &mut describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestTopic| {
                (it.topic_name, it.partitions) = (text(ORDERS), vec![0]);
            }));
            })
        }),
        Case::new(&[group(Op::Read, IDLE), READ], |_| rewind(IDLE, 1)),
        Case::new(&[group(Op::Delete, IDLE), READ], |_| {
            DeleteShareGroupOffsetsRequest::default().with_group_id(text(IDLE))
            .with_topics(one(|it: &mut delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic| it.topic_name = text(ORDERS)))
        }),
    ]
}

fn transactions(Scene { orders, payments, .. }: &Scene) -> Vec<Case<'_>> {
    let see = (Op::Describe, On::Transaction(PAYMENTS));
    let idempotent = |_: &mut Asker| InitProducerIdRequest::default().with_transactional_id(None);
    let abort = |_: &mut Asker| {
        let topics = one(|it: &mut write_txn_markers_request::WritableTxnMarkerTopic| {
            (it.name, it.partition_indexes) = (text(ORDERS), vec![0])
        });
        let marker = write_txn_markers_request::WritableTxnMarker::default()
            .with_producer_id(777_777.into());
        WriteTxnMarkersRequest::default().with_markers(vec![marker.with_topics(topics)])
    };
    vec![
        Case::new(&[see], |it| build::find_coordinator(it.version, 1, &[PAYMENTS])).since(1),
        Case::new(&[see], |_| ListTransactionsRequest::default()).revealing(PAYMENTS),
        Case::new(&[see], move |_| payments.describe()),
        Case::new(&[see, SEE], move |_| payments.describe()).revealing(ORDERS),
        Case::new(&[PAY, WRITE], move |_| payments.add(&[(orders, 0)])),
        Case::new(&[PAY, WRITE], move |_| payments.produce(orders, 0, 0, "paid")),
        Case::new(&[PAY, group(Op::Read, PARKED)], move |_| payments.add_group(PARKED)),
        Case::new(&[PAY, group(Op::Read, PARKED), READ], move |_| {
            payments.commit(PARKED, orders, 0, 9)
        }),
        Case::new(&[PAY], move |_| payments.end(true)),
        Case::new(&[(Op::Write, On::Transaction("other"))], |_| {
            millrace_harness::Transactor::new("other").init()
        }),
        Case::new(&[WRITE], idempotent),
        Case::new(&[(Op::IdempotentWrite, On::Cluster)], idempotent),
        Case::new(&[ALTER], abort),
        Case::new(&[(Op::ClusterAction, On::Cluster)], abort),
    ]
}

fn cluster(Scene { orders, .. }: &Scene) -> Vec<Case<'_>> {
    let (settings, configure) =
        ([(Op::DescribeConfigs, On::Cluster)], [(Op::AlterConfigs, On::Cluster)]);
    let held = || acls::allow(HOLDER, Op::Read, On::Topic(DOOMED));
    vec![
        Case::new(&[INSPECT], |_| {
            DescribeClusterRequest::default().with_include_cluster_authorized_operations(true)
        })
        .revealing("operations: 256"),
        Case::new(&[INSPECT], |_| DescribeLogDirsRequest::default().with_topics(None))
            .revealing(ORDERS),
        Case::new(&[INSPECT], |_| ListPartitionReassignmentsRequest::default().with_topics(None)),
        Case::new(&[INSPECT], |_| {
            DescribeQuorumRequest::default().with_topics(one(
                |it: &mut describe_quorum_request::TopicData| {
                    (it.topic_name, it.partitions) =
                        (text("__cluster_metadata"), vec![Default::default()]);
                },
            ))
        }),
        Case::new(&settings, |_| ListConfigResourcesRequest::default()),
        Case::new(&settings, |_| build::describe_configs(BROKER, "1", None)),
        Case::new(&configure, |_| {
            build::change_configs(BROKER, "", &[(SET, "log.retention.ms", Some("86400000"))])
        }),
        Case::new(&[ALTER], move |_| requests::reassign(orders, 0, Some(&[1]))),
        Case::new(&[ALTER], |_| ElectLeadersRequest::default().with_topic_partitions(None))
            .since(1),
        Case::new(&[ALTER], |_| {
            ElectLeadersRequest::default().with_topic_partitions(Some(one(
                |it: &mut elect_leaders_request::TopicPartitions| {
                    (it.topic, it.partitions) = (text(ORDERS), vec![0]);
                },
            )))
        })
        .answered_with(ELECTION_NOT_NEEDED),
        Case::new(&[ALTER], |_| {
            AlterReplicaLogDirsRequest::default().with_dirs(one(
                |it: &mut alter_replica_log_dirs_request::AlterReplicaLogDir| {
                    it.path = text("/nowhere");
                    it.topics =
                        one(|it: &mut alter_replica_log_dirs_request::AlterReplicaLogDirTopic| {
                            (it.name, it.partitions) = (text(ORDERS), vec![0])
                        });
                },
            ))
        })
        .answered_with(LOG_DIR_NOT_FOUND),
        Case::new(&[ALTER], |_| UnregisterBrokerRequest::default().with_broker_id(99.into()))
            .answered_with(BROKER_ID_NOT_REGISTERED),
        Case::new(&[ALTER], |_| {
            UpdateFeaturesRequest::default().with_feature_updates(one(
                |it: &mut update_features_request::FeatureUpdateKey| {
                    (it.feature, it.max_version_level) = (text("group.version"), 1);
                },
            ))
        }),
        Case::new(&[INSPECT], |_| acls::describe(acls::everything())),
        Case::new(&[ALTER], move |_| acls::create(&[held().with_host(text("10.0.0.1"))])),
        Case::new(&[ALTER], move |_| acls::delete(acls::exactly(&held()))),
        Case::new(&[ALTER], |_| set_credential(HOLDER, 1, "password")),
        // Kafka never answers when it refuses a list that is null. An empty one means all too.
        Case::new(&[INSPECT], |_| {
            DescribeUserScramCredentialsRequest::default().with_users(Some(Vec::new()))
        }),
        Case::new(&configure, |_| {
            AlterClientQuotasRequest::default().with_entries(one(
                |it: &mut alter_client_quotas_request::EntryData| {
                    it.entity = one(|it: &mut alter_client_quotas_request::EntityData| {
                        (it.entity_type, it.entity_name) = (text("user"), Some(text(HOLDER)))
                    });
                    it.ops = one(|it: &mut alter_client_quotas_request::OpData| {
                        (it.key, it.value) = (text("producer_byte_rate"), 1024.0)
                    });
                },
            ))
        }),
        Case::new(&settings, |_| DescribeClientQuotasRequest::default()),
    ]
}
