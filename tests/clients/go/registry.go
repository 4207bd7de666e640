package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"net/http"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
)

// useRegistry takes a subject through its life with franz-go's client, and sends one message to the topic "go".
func useRegistry(bootstrap, url, token string) {
	ctx := context.Background()
	client := must(sr.NewClient(sr.URLs(url), sr.BasicAuth("anybody", token), sr.HTTPClient(&http.Client{Timeout: patience})))
	expect := func(holds bool, what string) {
		if !holds {
			log.Panic("expected ", what)
		}
	}
	refused := func(err error, code int) {
		var answer *sr.ResponseError
		if !errors.As(err, &answer) || answer.ErrorCode != code {
			log.Panic("expected code ", code, ", not ", err)
		}
	}

	item := sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message Item { string name = 1; }`}
	must(client.CreateSchema(ctx, "go/item", item))
	order := sr.Schema{
		Type:       sr.TypeProtobuf,
		Schema:     `syntax = "proto3"; import "item.proto"; message Order { Item item = 1; }`,
		References: []sr.SchemaReference{{Name: "item.proto", Subject: "go/item", Version: 1}},
	}
	stored := must(client.CreateSchema(ctx, "go-order", order))
	expect(must(client.LookupSchema(ctx, "go-order", order)).ID == stored.ID, "the same id")
	expect(must(client.SchemaReferences(ctx, "go/item", 1))[0].Subject == "go-order", "the referrer")
	expect(must(client.SchemaTextByID(ctx, stored.ID)) == order.Schema, "the text as it was sent")

	order.Schema = `syntax = "proto3"; message Order { int32 item = 1; }`
	verdict := must(client.CheckCompatibility(sr.WithParams(ctx, sr.Verbose), "go-order", -1, order))
	expect(!verdict.Is && len(verdict.Messages) == 1, "one objection")
	check(client.SetCompatibility(ctx, sr.SetCompatibility{Level: sr.CompatFullTransitive}, "go-order")[0].Err)
	expect(client.Compatibility(ctx, "go-order")[0].Level == sr.CompatFullTransitive, "the level")
	check(client.ResetCompatibility(ctx, "go-order")[0].Err)
	refused(client.DeleteSchema(ctx, "go-order", 1, sr.HardDelete), 40407)
	must(client.DeleteSubject(ctx, "go-order", sr.SoftDelete))
	must(client.DeleteSubject(ctx, "go-order", sr.HardDelete))
	_, err := client.SchemaByID(ctx, stored.ID)
	refused(err, 40403)

	check(client.SetMode(ctx, sr.ModeImport, "go-value")[0].Err)
	imported := must(client.CreateSchemaWithIDAndVersion(ctx, "go-value", sr.Schema{Type: sr.TypeJSON, Schema: `{}`}, 500, 3))
	expect(imported.ID == 500 && imported.Version == 3, "the imported id and version")

	var serde sr.Serde
	serde.Register(imported.ID, map[string]any{}, sr.EncodeFn(json.Marshal))
	value := must(serde.Encode(map[string]any{"id": 7, "item": map[string]any{"name": "tea"}}))
	producer := must(kgo.NewClient(kgo.SeedBrokers(bootstrap)))
	defer producer.Close()
	check(producer.ProduceSync(ctx, &kgo.Record{Topic: "go", Value: value}).FirstErr())
}
