package main

import (
	"context"
	"log"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

type saramaClient struct{ options }

func (saramaClient) config() *sarama.Config {
	sarama.Logger = log.New(os.Stderr, "", log.Ltime)
	config := sarama.NewConfig()
	config.Admin.Timeout = patience
	config.Producer.Timeout = patience
	config.Metadata.Retry.Max = 500
	return config
}

func (s saramaClient) produce() {
	config := s.config()
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true
	config.Producer.Retry.Max = 500
	if s.Codec != "" {
		check(config.Producer.Compression.UnmarshalText([]byte(s.Codec)))
	}
	if s.Acks != nil {
		config.Producer.RequiredAcks = sarama.RequiredAcks(*s.Acks)
	}
	if s.Idempotent {
		config.Producer.Idempotent = true
		config.Producer.RequiredAcks = sarama.WaitForAll
		config.Net.MaxOpenRequests = 1
	}
	if s.MaxBytes > 0 {
		config.Producer.MaxMessageBytes = int(s.MaxBytes)
	}
	producer := must(sarama.NewSyncProducer([]string{s.Bootstrap}, config))
	for records := range inputLines[[]record]() {
		var messages []*sarama.ProducerMessage
		for _, r := range records {
			message := sarama.ProducerMessage{
				Topic: s.Topic, Partition: r.Partition, Key: sarama.ByteEncoder(r.Key), Value: sarama.ByteEncoder(r.Value),
			}
			for _, header := range r.Headers {
				message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(header[0]), Value: []byte(header[1])})
			}
			messages = append(messages, &message)
		}
		check(producer.SendMessages(messages))
	}
	check(producer.Close())
}

func (s saramaClient) consume(ctx context.Context) {
	config := s.config()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = often
	config.Consumer.Group.Heartbeat.Interval = often
	config.Consumer.Group.Session.Timeout = patience
	config.Consumer.Group.InstanceId = s.Instance
	if s.Cooperative {
		config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{
			sarama.NewBalanceStrategyCooperativeSticky(),
		}
	}
	group := must(sarama.NewConsumerGroup([]string{s.Bootstrap}, s.Group, config))
	for ctx.Err() == nil {
		// Sarama leaves it to its caller to join again, after a rebalance and after a lost connection.
		if err := group.Consume(ctx, []string{s.Topic}, s); err != nil {
			log.Print(err)
			time.Sleep(often)
		}
	}
	check(group.Close())
}

func (saramaClient) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaClient) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (s saramaClient) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		s.emit(message)
		session.MarkMessage(message, "")
	}
	emit("revoked", []int32{claim.Partition()})
	return nil
}

func (s saramaClient) read() {
	client := must(sarama.NewClient([]string{s.Bootstrap}, s.config()))
	if s.Time != nil {
		s.Offset = must(client.GetOffset(s.Topic, s.Partition, *s.Time))
	}
	partition := must(must(sarama.NewConsumerFromClient(client)).ConsumePartition(s.Topic, s.Partition, s.Offset))
	for range s.Count {
		s.emit(<-partition.Messages())
	}
	check(partition.Close())
}

func (saramaClient) emit(message *sarama.ConsumerMessage) {
	r := record{Partition: message.Partition, Offset: message.Offset, Key: message.Key, Value: message.Value}
	for _, header := range message.Headers {
		r.Headers = append(r.Headers, [2]string{string(header.Key), string(header.Value)})
	}
	emit("record", r)
}

func (s saramaClient) admin() func(request) any {
	client := must(sarama.NewClusterAdmin([]string{s.Bootstrap}, s.config()))
	return func(r request) any {
		switch r.Call {
		case "create_topic":
			detail := sarama.TopicDetail{NumPartitions: r.Partitions, ReplicationFactor: -1, ConfigEntries: r.Config}
			check(client.CreateTopic(s.Topic, &detail, false))
		case "grow_topic":
			check(client.CreatePartitions(s.Topic, r.Partitions, nil, false))
		case "set_config":
			check(client.AlterConfig(sarama.TopicResource, s.Topic, r.Config, false))
		case "delete_topic":
			check(client.DeleteTopic(s.Topic))
		case "delete_group":
			check(client.DeleteConsumerGroup(s.Group))
		case "list_topics":
			return slices.Collect(maps.Keys(must(client.ListTopics())))
		case "count_partitions":
			return len(must(client.DescribeTopics([]string{s.Topic}))[0].Partitions)
		case "list_overrides":
			resources := []*sarama.ConfigResource{{Type: sarama.TopicResource, Name: s.Topic}}
			overrides := map[string]string{}
			for _, entry := range must(client.DescribeConfigs(resources, sarama.DescribeConfigsOptions{}))[0].Configs {
				if entry.Source == sarama.SourceTopic {
					overrides[entry.Name] = entry.Value
				}
			}
			return overrides
		case "list_groups":
			return slices.Collect(maps.Keys(must(client.ListConsumerGroups())))
		case "describe_group":
			group := must(client.DescribeConsumerGroups([]string{s.Group}))[0]
			return groupDescription{group.State, len(group.Members)}
		case "list_offsets":
			offsets := map[int32]int64{}
			for partition, committed := range must(client.ListConsumerGroupOffsets(s.Group, nil)).Blocks[s.Topic] {
				offsets[partition] = committed.Offset
			}
			return offsets
		default:
			log.Panic("unknown call ", r.Call)
		}
		return nil
	}
}
