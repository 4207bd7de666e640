package main

import (
	"context"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type franz struct{ options }

func (f franz) connect(settings ...kgo.Opt) *kgo.Client {
	logger := kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)
	if f.Faults {
		settings = append(settings,
			kgo.ProduceRequestTimeout(2*time.Second),
			kgo.FetchMaxWait(time.Second/2),
			kgo.RequestTimeoutOverhead(2*time.Second),
			kgo.DialTimeout(2*time.Second),
			kgo.RetryBackoffFn(func(int) time.Duration { return often }),
			kgo.MetadataMinAge(often),
			kgo.MetadataMaxAge(time.Second))
	}
	return must(kgo.NewClient(append(settings, kgo.SeedBrokers(strings.Split(f.Bootstrap, ",")...), kgo.WithLogger(logger))...))
}

func (f franz) produce() {
	settings := []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.AllowAutoTopicCreation()}
	if f.Codec != "" {
		settings = append(settings, kgo.ProducerBatchCompression(map[string]kgo.CompressionCodec{
			"none":   kgo.NoCompression(),
			"gzip":   kgo.GzipCompression(),
			"snappy": kgo.SnappyCompression(),
			"lz4":    kgo.Lz4Compression(),
			"zstd":   kgo.ZstdCompression(),
		}[f.Codec]))
	}
	if f.Acks != nil {
		acks := []kgo.Acks{kgo.NoAck(), kgo.LeaderAck()}[*f.Acks]
		settings = append(settings, kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite())
	}
	if f.MaxBytes > 0 {
		settings = append(settings, kgo.ProducerBatchMaxBytes(f.MaxBytes))
	}
	client := f.connect(settings...)
	defer client.Close()
	for records := range inputLines[[]record]() {
		for _, r := range records {
			message := kgo.Record{Topic: f.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value}
			for _, header := range r.Headers {
				message.Headers = append(message.Headers, kgo.RecordHeader{Key: header[0], Value: []byte(header[1])})
			}
			client.Produce(context.Background(), &message, func(stored *kgo.Record, err error) {
				check(err)
				if f.Faults {
					r.Offset = stored.Offset
					emit("acknowledged", r)
				}
			})
		}
	}
	check(client.Flush(context.Background()))
}

func (f franz) consume(ctx context.Context) {
	revoked := func(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
		emit("revoked", append([]int32{}, revoked[f.Topic]...))
	}
	settings := []kgo.Opt{
		kgo.ConsumerGroup(f.Group),
		kgo.ConsumeTopics(f.Topic),
		kgo.HeartbeatInterval(often),
		kgo.AutoCommitInterval(often),
		kgo.OnPartitionsRevoked(revoked),
		kgo.OnPartitionsLost(revoked),
	}
	if f.Assigned {
		settings = append(settings, kgo.ServerSideBalancer())
	} else if !f.Cooperative {
		settings = append(settings, kgo.Balancers(kgo.RangeBalancer()))
	}
	if f.Instance != "" {
		settings = append(settings, kgo.InstanceID(f.Instance))
	}
	client := f.connect(settings...)
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		// These are notices: the client carries on by itself.
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		fetches.EachRecord(f.emit)
	}
}

func (f franz) read() {
	start := kgo.NewOffset().At(f.Offset)
	if f.Time != nil {
		start = kgo.NewOffset().AfterMilli(*f.Time)
	}
	settings := []kgo.Opt{kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{f.Topic: {f.Partition: start}})}
	if f.Isolation == "read_committed" {
		settings = append(settings, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	client := f.connect(settings...)
	defer client.Close()
	for left := f.Count; left > 0; {
		fetches := client.PollRecords(context.Background(), left)
		check(fetches.Err())
		fetches.EachRecord(f.emit)
		left -= fetches.NumRecords()
	}
}

func (f franz) transact() {
	client, ctx := f.connect(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.TransactionalID(f.Group)), context.Background()
	defer client.Close()
	for t := range inputLines[transaction]() {
		check(client.BeginTransaction())
		var messages []*kgo.Record
		for _, r := range t.Records {
			messages = append(messages, &kgo.Record{Topic: f.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value})
		}
		check(client.ProduceSync(ctx, messages...).FirstErr())
		f.sendOffset(ctx, client, t.Offset)
		check(client.EndTransaction(ctx, kgo.TransactionEndTry(t.Commit)))
		emit("answer", nil)
	}
}

// sendOffset makes the request itself, since the library commits only what its own consumer has read.
func (f franz) sendOffset(ctx context.Context, client *kgo.Client, offset int64) {
	id, epoch, err := client.ProducerID(ctx)
	check(err)
	partition := kmsg.NewTxnOffsetCommitRequestTopicPartition()
	partition.Offset = offset
	commit := kmsg.NewPtrTxnOffsetCommitRequest()
	commit.TransactionalID, commit.Group, commit.ProducerID, commit.ProducerEpoch = f.Group, f.Group, id, epoch
	commit.Topics = []kmsg.TxnOffsetCommitRequestTopic{{
		Topic:      f.Topic,
		TopicID:    must(kadm.NewClient(client).ListTopics(ctx, f.Topic))[f.Topic].ID,
		Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{partition},
	}}
	check(kerr.ErrorForCode(must(commit.RequestWith(ctx, client)).Topics[0].Partitions[0].ErrorCode))
}

func (franz) emit(message *kgo.Record) {
	r := record{Partition: message.Partition, Offset: message.Offset, Key: message.Key, Value: message.Value}
	for _, header := range message.Headers {
		r.Headers = append(r.Headers, [2]string{header.Key, string(header.Value)})
	}
	emit("record", r)
}

func (f franz) admin() func(request) any {
	client, ctx := kadm.NewClient(f.connect()), context.Background()
	return func(r request) any {
		switch r.Call {
		case "create_topic":
			must(client.CreateTopic(ctx, r.Partitions, -1, r.Config, f.Topic))
		case "grow_topic":
			check(must(client.UpdatePartitions(ctx, int(r.Partitions), f.Topic)).Error())
		case "set_config":
			var changes []kadm.AlterConfig
			for name, value := range r.Config {
				changes = append(changes, kadm.AlterConfig{Name: name, Value: value})
			}
			check(must(client.AlterTopicConfigs(ctx, changes, f.Topic))[0].Err)
		case "delete_topic":
			must(client.DeleteTopic(ctx, f.Topic))
		case "delete_group":
			must(client.DeleteGroup(ctx, f.Group))
		case "list_topics":
			return must(client.ListTopics(ctx)).Names()
		case "count_partitions":
			return len(must(client.ListTopics(ctx, f.Topic))[f.Topic].Partitions)
		case "list_overrides":
			overrides := map[string]*string{}
			for _, entry := range must(client.DescribeTopicConfigs(ctx, f.Topic))[0].Configs {
				if entry.Source == kmsg.ConfigSourceDynamicTopicConfig {
					overrides[entry.Key] = entry.Value
				}
			}
			return overrides
		case "list_groups":
			return must(client.ListGroups(ctx)).Groups()
		case "describe_group":
			group := must(client.DescribeGroups(ctx, f.Group))[f.Group]
			return groupDescription{group.State, len(group.Members)}
		case "list_offsets":
			offsets := map[int32]int64{}
			for partition, committed := range must(client.FetchOffsets(ctx, f.Group))[f.Topic] {
				offsets[partition] = committed.At
			}
			return offsets
		default:
			log.Panic("unknown call ", r.Call)
		}
		return nil
	}
}
