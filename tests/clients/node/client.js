// Drives KafkaJS by the contract in ../README.md. It has no consumer without a group, so no `read`.

const { once } = require("node:events");
const process = require("node:process");
const readline = require("node:readline");
const { CompressionTypes, ConfigResourceTypes, ConfigSource, Kafka, Partitioners } = require("kafkajs");

const [command, json] = process.argv.slice(2);
const options = JSON.parse(json);
const { topic, group: groupId } = options;

const kafka = new Kafka({
  brokers: [options.bootstrap],
  connectionTimeout: 30_000,
  retry: { retries: 100, maxRetryTime: 1_000 },
  logCreator: () => (entry) => process.stderr.write(`${JSON.stringify(entry)}\n`),
});

function emit(event, value) {
  process.stdout.write(`${JSON.stringify({ [event]: value })}\n`);
}

async function* inputLines() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    yield JSON.parse(line);
  }
}

async function produce() {
  const producer = kafka.producer({
    idempotent: options.idempotent,
    createPartitioner: Partitioners.DefaultPartitioner,
  });
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[options.codec];
  await producer.connect();
  for await (const records of inputLines()) {
    const messages = records.map(({ partition, key, value, headers }) => {
      return { partition, key, value, headers: Object.fromEntries(headers) };
    });
    await producer.send({ topic, messages, compression, acks: options.acks });
  }
  await producer.disconnect();
}

async function consume() {
  const consumer = kafka.consumer({ groupId, heartbeatInterval: 200, maxWaitTimeInMs: 500 });
  consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || process.exit(1));
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) => {
      emit("record", {
        partition,
        offset: Number(message.offset),
        key: message.key?.toString() ?? null,
        value: message.value?.toString() ?? null,
        headers: Object.entries(message.headers).map(([name, value]) => [name, value.toString()]),
      });
    },
  });
  await once(process.stdin.resume(), "end");
  await consumer.disconnect();
}

async function admin() {
  const client = kafka.admin();
  const resource = { type: ConfigResourceTypes.TOPIC, name: topic };
  const entries = (config) => Object.entries(config).map(([name, value]) => ({ name, value }));
  const changes = {
    create_topic: ({ partitions, config }) =>
      client.createTopics({
        topics: [{ topic, numPartitions: partitions, configEntries: entries(config) }],
        // Its wait fails if the first Metadata answer does not know the topic yet.
        waitForLeaders: false,
      }),
    grow_topic: ({ partitions }) => client.createPartitions({ topicPartitions: [{ topic, count: partitions }] }),
    set_config: ({ config }) => client.alterConfigs({ resources: [{ ...resource, configEntries: entries(config) }] }),
    delete_topic: () => client.deleteTopics({ topics: [topic] }),
    delete_group: () => client.deleteGroups([groupId]),
  };
  const questions = {
    list_topics: () => client.listTopics(),
    count_partitions: async () => (await client.fetchTopicMetadata({ topics: [topic] })).topics[0].partitions.length,
    list_overrides: async () => {
      const { resources } = await client.describeConfigs({ resources: [resource] });
      const own = resources[0].configEntries.filter((entry) => entry.configSource === ConfigSource.TOPIC_CONFIG);
      return Object.fromEntries(own.map((entry) => [entry.configName, entry.configValue]));
    },
    list_groups: async () => (await client.listGroups()).groups.map((group) => group.groupId),
    describe_group: async () => {
      const [{ state, members }] = (await client.describeGroups([groupId])).groups;
      return { state, members: members.length };
    },
    list_offsets: async () => {
      const [{ partitions }] = await client.fetchOffsets({ groupId });
      return Object.fromEntries(partitions.map(({ partition, offset }) => [partition, Number(offset)]));
    },
  };
  await client.connect();
  for await (const request of inputLines()) {
    if (request.call in changes) {
      await changes[request.call](request);
      emit("answer", null);
    } else {
      emit("answer", await questions[request.call]());
    }
  }
  await client.disconnect();
}

// After a lost connection, KafkaJS can leave a handle open that would keep the process alive.
({ produce, consume, admin })[command]().then(() => process.stdout.write("", () => process.exit(0)));
