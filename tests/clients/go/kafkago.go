package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/segmentio/kafka-go"
)

type kafkaGo struct{ options }

func (k kafkaGo) produce() {
	writer := kafka.Writer{
		Addr:  kafka.TCP(k.Bootstrap),
		Topic: k.Topic,
		// The default is no acknowledgement, with which the writer's several connections keep no order.
		RequiredAcks:           kafka.RequireAll,
		Balancer:               kafka.BalancerFunc(func(m kafka.Message, _ ...int) int { return m.Partition }),
		BatchBytes:             int64(k.MaxBytes),
		BatchTimeout:           10 * time.Millisecond,
		ReadTimeout:            patience,
		WriteTimeout:           patience,
		AllowAutoTopicCreation: true,
	}
	if k.Codec != "" {
		check(writer.Compression.UnmarshalText([]byte(k.Codec)))
	}
	if k.Acks != nil {
		writer.RequiredAcks = kafka.RequiredAcks(*k.Acks)
	}
	for records := range inputLines[[]record]() {
		var messages []kafka.Message
		for _, r := range records {
			message := kafka.Message{Partition: int(r.Partition), Key: r.Key, Value: r.Value}
			for _, header := range r.Headers {
				message.Headers = append(message.Headers, kafka.Header{Key: header[0], Value: []byte(header[1])})
			}
			messages = append(messages, message)
		}
		// The writer asks for a missing topic to be created, but leaves it to its caller to try again.
		err := writer.WriteMessages(context.Background(), messages...)
		for errors.Is(err, kafka.UnknownTopicOrPartition) || errors.Is(err, kafka.LeaderNotAvailable) {
			time.Sleep(often)
			err = writer.WriteMessages(context.Background(), messages...)
		}
		check(err)
	}
	check(writer.Close())
}

func (k kafkaGo) readerConfig() kafka.ReaderConfig {
	return kafka.ReaderConfig{
		Brokers:     []string{k.Bootstrap},
		Topic:       k.Topic,
		MaxWait:     2 * time.Second,
		ErrorLogger: kafka.LoggerFunc(log.Printf),
	}
}

func (k kafkaGo) consume(ctx context.Context) {
	config := k.readerConfig()
	config.GroupID = k.Group
	config.HeartbeatInterval = often
	config.CommitInterval = often
	config.JoinGroupBackoff = often
	reader := kafka.NewReader(config)
	for ctx.Err() == nil {
		// The reader reports a lost connection or coordinator, and carries on at the next call.
		if message, err := reader.ReadMessage(ctx); err != nil {
			log.Print(err)
		} else {
			k.emit(message)
		}
	}
	check(reader.Close())
}

func (k kafkaGo) read() {
	config := k.readerConfig()
	config.Partition = int(k.Partition)
	reader := kafka.NewReader(config)
	if k.Time != nil {
		check(reader.SetOffsetAt(context.Background(), time.UnixMilli(*k.Time)))
	} else {
		check(reader.SetOffset(k.Offset))
	}
	for range k.Count {
		k.emit(must(reader.ReadMessage(context.Background())))
	}
	check(reader.Close())
}

func (kafkaGo) emit(message kafka.Message) {
	r := record{Partition: int32(message.Partition), Offset: message.Offset, Key: message.Key, Value: message.Value}
	for _, header := range message.Headers {
		r.Headers = append(r.Headers, [2]string{header.Key, string(header.Value)})
	}
	emit("record", r)
}

func (k kafkaGo) admin() func(request) any {
	transport := kafka.Transport{MetadataTTL: time.Second, DialTimeout: patience}
	client := kafka.Client{Addr: kafka.TCP(k.Bootstrap), Transport: &transport, Timeout: patience}
	ctx := context.Background()
	return func(r request) any {
		switch r.Call {
		case "create_topic":
			topic := kafka.TopicConfig{Topic: k.Topic, NumPartitions: int(r.Partitions), ReplicationFactor: -1}
			for name, value := range r.Config {
				topic.ConfigEntries = append(topic.ConfigEntries, kafka.ConfigEntry{ConfigName: name, ConfigValue: *value})
			}
			check(must(client.CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{topic}})).Errors[k.Topic])
		case "grow_topic":
			topics := []kafka.TopicPartitionsConfig{{Name: k.Topic, Count: r.Partitions}}
			check(must(client.CreatePartitions(ctx, &kafka.CreatePartitionsRequest{Topics: topics})).Errors[k.Topic])
		case "set_config":
			resources := []kafka.AlterConfigRequestResource{{ResourceType: kafka.ResourceTypeTopic, ResourceName: k.Topic}}
			for name, value := range r.Config {
				resources[0].Configs = append(resources[0].Configs, kafka.AlterConfigRequestConfig{Name: name, Value: *value})
			}
			for _, err := range must(client.AlterConfigs(ctx, &kafka.AlterConfigsRequest{Resources: resources})).Errors {
				check(err)
			}
		case "delete_topic":
			check(must(client.DeleteTopics(ctx, &kafka.DeleteTopicsRequest{Topics: []string{k.Topic}})).Errors[k.Topic])
		case "delete_group":
			check(must(client.DeleteGroups(ctx, &kafka.DeleteGroupsRequest{GroupIDs: []string{k.Group}})).Errors[k.Group])
		case "list_topics":
			var names []string
			for _, topic := range must(client.Metadata(ctx, &kafka.MetadataRequest{})).Topics {
				names = append(names, topic.Name)
			}
			return names
		case "count_partitions":
			return len(must(client.Metadata(ctx, &kafka.MetadataRequest{Topics: []string{k.Topic}})).Topics[0].Partitions)
		case "list_overrides":
			const topicSource = 1
			resources := []kafka.DescribeConfigRequestResource{{ResourceType: kafka.ResourceTypeTopic, ResourceName: k.Topic}}
			described := must(client.DescribeConfigs(ctx, &kafka.DescribeConfigsRequest{Resources: resources}))
			overrides := map[string]string{}
			for _, entry := range described.Resources[0].ConfigEntries {
				if entry.ConfigSource == topicSource {
					overrides[entry.ConfigName] = entry.ConfigValue
				}
			}
			return overrides
		case "list_groups":
			var names []string
			for _, group := range must(client.ListGroups(ctx, &kafka.ListGroupsRequest{})).Groups {
				names = append(names, group.GroupID)
			}
			return names
		case "describe_group":
			group := must(client.DescribeGroups(ctx, &kafka.DescribeGroupsRequest{GroupIDs: []string{k.Group}})).Groups[0]
			return groupDescription{group.GroupState, len(group.Members)}
		case "list_offsets":
			offsets := map[int]int64{}
			for _, committed := range must(client.OffsetFetch(ctx, &kafka.OffsetFetchRequest{GroupID: k.Group})).Topics[k.Topic] {
				offsets[committed.Partition] = committed.CommittedOffset
			}
			return offsets
		default:
			log.Panic("unknown call ", r.Call)
		}
		return nil
	}
}
