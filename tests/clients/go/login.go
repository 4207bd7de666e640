package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

type login struct {
	Bootstrap, Protocol, Authority, Identity, Mechanism, User, Password string
}

func (l login) settings() (settings []kgo.Opt) {
	if strings.HasSuffix(l.Protocol, "SSL") {
		config := tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM(must(os.ReadFile(l.Authority)))
		if l.Identity != "" {
			config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(l.Identity, l.Identity))}
		}
		settings = append(settings, kgo.DialTLSConfig(&config))
	}
	if l.Mechanism != "" {
		settings = append(settings, kgo.SASL(map[string]sasl.Mechanism{
			"PLAIN":         plain.Auth{User: l.User, Pass: l.Password}.AsMechanism(),
			"SCRAM-SHA-256": scram.Auth{User: l.User, Pass: l.Password}.AsSha256Mechanism(),
			"SCRAM-SHA-512": scram.Auth{User: l.User, Pass: l.Password}.AsSha512Mechanism(),
			"OAUTHBEARER":   oauth.Auth{Token: l.Password}.AsMechanism(),
		}[l.Mechanism]))
	}
	return settings
}

func (f franz) logIn() {
	var client *kgo.Client
	var current login
	for next := range inputLines[login]() {
		if next != current {
			if client != nil {
				client.Close()
			}
			current, f.Bootstrap = next, next.Bootstrap
			client = f.connect(append(next.settings(), kgo.FetchMaxWait(often), kgo.ConsumeTopics(f.Topic))...)
		}
		if err := f.roundTrip(client); err != nil {
			emit("answer", err.Error())
		} else {
			emit("answer", nil)
		}
	}
}

func (f franz) roundTrip(client *kgo.Client) error {
	ctx := context.Background()
	// A write would be retried for ever.
	if err := client.Ping(ctx); err != nil {
		return err
	}
	stored, err := client.ProduceSync(ctx, &kgo.Record{Topic: f.Topic, Value: []byte("hello")}).First()
	for read := int64(-1); err == nil && read < stored.Offset; {
		fetches := client.PollFetches(ctx)
		fetches.EachRecord(func(record *kgo.Record) { read = record.Offset })
		err = fetches.Err()
	}
	return err
}
