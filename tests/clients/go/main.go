// Drives franz-go, Sarama or kafka-go by the contract in ../README.md.
//
//	clients LIBRARY COMMAND OPTIONS
//	clients registry BOOTSTRAP URL TOKEN
package main

import (
	"context"
	"encoding/json"
	"io"
	"iter"
	"log"
	"os"
	"sync"
	"time"
)

// often is how often a consumer heartbeats and commits.
const often = 200 * time.Millisecond

// patience replaces the time limits that a busy machine would exceed.
const patience = 45 * time.Second

type options struct {
	Bootstrap   string
	Topic       string
	Codec       string
	Acks        *int16
	Idempotent  bool
	Faults      bool
	MaxBytes    int32 `json:"max_bytes"`
	Group       string
	Cooperative bool
	Assigned    bool `json:"server_assigned"`
	Instance    string
	Partition   int32
	Offset      int64
	Time        *int64
	Count       int
	Isolation   string
}

type record struct {
	Partition int32       `json:"partition"`
	Offset    int64       `json:"offset"`
	Key       text        `json:"key"`
	Value     text        `json:"value"`
	Headers   [][2]string `json:"headers,omitempty"`
}

type transaction struct {
	Records []record
	Offset  int64
	Commit  bool
}

type request struct {
	Call       string
	Partitions int32
	Config     map[string]*string
}

type groupDescription struct {
	State   string `json:"state"`
	Members int    `json:"members"`
}

// text is bytes that JSON shows as a string, or as null when nil.
type text []byte

func (t text) MarshalJSON() ([]byte, error) {
	if t == nil {
		return []byte("null"), nil
	}
	return json.Marshal(string(t))
}

func (t *text) UnmarshalText(value []byte) error {
	*t = append(text{}, value...)
	return nil
}

type library interface {
	produce()
	consume(untilEndOfInput context.Context)
	read()
	// admin connects, and returns the function that answers a call.
	admin() func(request) any
}

func main() {
	if os.Args[1] == "registry" {
		useRegistry(os.Args[2], os.Args[3], os.Args[4])
		return
	}
	var o options
	check(json.Unmarshal([]byte(os.Args[3]), &o))
	client := map[string]library{"franz-go": franz{o}, "sarama": saramaClient{o}, "kafka-go": kafkaGo{o}}[os.Args[1]]
	switch os.Args[2] {
	case "produce":
		client.produce()
	case "consume":
		ctx, cancel := context.WithCancel(context.Background())
		go func() {
			must(io.Copy(io.Discard, os.Stdin))
			cancel()
		}()
		client.consume(ctx)
	case "read":
		client.read()
	case "transact":
		client.(franz).transact()
	case "log_in":
		client.(franz).logIn()
	case "admin":
		answer := client.admin()
		for call := range inputLines[request]() {
			emit("answer", answer(call))
		}
	default:
		log.Fatal("unknown command ", os.Args[2])
	}
}

func inputLines[T any]() iter.Seq[T] {
	return func(yield func(T) bool) {
		for input := json.NewDecoder(os.Stdin); input.More(); {
			var line T
			check(input.Decode(&line))
			if !yield(line) {
				return
			}
		}
	}
}

var output sync.Mutex

func emit(event string, value any) {
	output.Lock()
	defer output.Unlock()
	check(json.NewEncoder(os.Stdout).Encode(map[string]any{event: value}))
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
