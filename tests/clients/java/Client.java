import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Kafka's Java client by the contract in ../README.md. It compiles against 2.1 and later. */
public final class Client {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final Duration POLL = Duration.ofMillis(100);

  private final BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
  private final PrintStream output = new PrintStream(System.out, true, UTF_8);
  private final Map<String, Object> settings = new HashMap<>();
  private final JsonNode options;
  private final String topic;

  private Client(JsonNode options) {
    this.options = options;
    this.topic = options.get("topic").asText();
    pass("bootstrap", "bootstrap.servers");
    if (options.path("faults").asBoolean()) {
      settings.put("request.timeout.ms", 3000);
      settings.put("socket.connection.setup.timeout.ms", 1000);
      settings.put("socket.connection.setup.timeout.max.ms", 3000);
      settings.put("metadata.max.age.ms", 1000);
      settings.put("delivery.timeout.ms", Integer.MAX_VALUE);
    }
  }

  public static void main(String[] arguments) throws Exception {
    var client = new Client(JSON.readTree(arguments[1]));
    // The library logs to System.out.
    System.setOut(System.err);
    switch (arguments[0]) {
      case "produce" -> client.produce();
      case "consume" -> client.consume();
      case "read" -> client.read();
      case "transact" -> client.transact();
      case "admin" -> client.admin();
      default -> throw new IllegalArgumentException("unknown command " + arguments[0]);
    }
  }

  private void produce() throws IOException, InterruptedException, ExecutionException {
    pass("codec", "compression.type");
    pass("acks", "acks");
    pass("idempotent", "enable.idempotence");
    pass("max_bytes", "max.request.size");
    var sent = new ArrayList<Future<?>>();
    try (var producer = newProducer()) {
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        for (JsonNode record : JSON.readTree(line)) {
          sent.add(producer.send(toSend(record), (stored, error) -> delivered(record, stored, error)));
        }
      }
      for (Future<?> acknowledgement : sent) {
        acknowledgement.get();
      }
    }
  }

  private void delivered(JsonNode record, RecordMetadata stored, Exception error) {
    if (error != null) {
      error.printStackTrace();
      System.exit(1);
    } else if (options.path("faults").asBoolean()) {
      emit("acknowledged", record.<ObjectNode>deepCopy().put("offset", stored.offset()));
    }
  }

  private ProducerRecord<String, String> toSend(JsonNode record) {
    var result = new ProducerRecord<>(
        topic, record.get("partition").asInt(), record.get("key").textValue(), record.get("value").textValue());
    for (JsonNode header : record.get("headers")) {
      result.headers().add(header.get(0).asText(), header.get(1).asText().getBytes(UTF_8));
    }
    return result;
  }

  private void consume() {
    pass("group", "group.id");
    pass("instance", "group.instance.id");
    settings.put("auto.offset.reset", "earliest");
    if (options.path("server_assigned").asBoolean()) {
      settings.put("group.protocol", "consumer");
    } else {
      settings.put("heartbeat.interval.ms", 200);
    }
    settings.put("auto.commit.interval.ms", 200);
    if (options.path("cooperative").asBoolean()) {
      settings.put("partition.assignment.strategy", "org.apache.kafka.clients.consumer.CooperativeStickyAssignor");
    }
    var endOfInput = new FutureTask<>(input::readLine);
    var reader = new Thread(endOfInput);
    reader.setDaemon(true);
    reader.start();
    try (var consumer = newConsumer()) {
      consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
          emit("revoked", partitions.stream().map(TopicPartition::partition).toList());
        }
      });
      while (!endOfInput.isDone()) {
        consumer.poll(POLL).forEach(this::emitRecord);
      }
    }
  }

  private void read() {
    pass("isolation", "isolation.level");
    var partition = new TopicPartition(topic, options.get("partition").asInt());
    try (var consumer = newConsumer()) {
      consumer.assign(List.of(partition));
      consumer.seek(partition, options.has("time")
          ? consumer.offsetsForTimes(Map.of(partition, options.get("time").asLong())).get(partition).offset()
          : options.get("offset").asLong());
      for (int left = options.get("count").asInt(); left > 0; ) {
        for (var record : consumer.poll(POLL)) {
          if (left-- > 0) {
            emitRecord(record);
          }
        }
      }
    }
  }

  private void transact() throws IOException {
    pass("group", "group.id");
    pass("group", "transactional.id");
    try (var producer = newProducer(); var consumer = newConsumer()) {
      producer.initTransactions();
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        JsonNode transaction = JSON.readTree(line);
        producer.beginTransaction();
        transaction.get("records").forEach(record -> producer.send(toSend(record)));
        var offsets = Map.of(new TopicPartition(topic, 0), new OffsetAndMetadata(transaction.get("offset").asLong()));
        Changed.sendOffsets(producer, offsets, consumer, options.get("group").asText());
        producer.flush();
        if (transaction.get("commit").asBoolean()) {
          producer.commitTransaction();
        } else {
          producer.abortTransaction();
        }
        emit("answer", JSON.nullNode());
      }
    }
  }

  private void admin() throws IOException, InterruptedException, ExecutionException {
    try (var admin = AdminClient.create(settings)) {
      var calls = new AdminCalls(admin, topic, options.get("group").asText());
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        emit("answer", JSON.getNodeFactory().pojoNode(calls.answer(JSON.readTree(line))));
      }
    }
  }

  private KafkaProducer<String, String> newProducer() {
    return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
  }

  private KafkaConsumer<String, String> newConsumer() {
    return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
  }

  private void pass(String option, String setting) {
    if (options.has(option)) {
      settings.put(setting, options.get(option).asText());
    }
  }

  private void emitRecord(ConsumerRecord<String, String> record) {
    var fields = JSON.createObjectNode()
        .put("partition", record.partition())
        .put("offset", record.offset())
        .put("key", record.key())
        .put("value", record.value());
    var headers = fields.putArray("headers");
    record.headers().forEach(header -> headers.addArray().add(header.key()).add(new String(header.value(), UTF_8)));
    emit("record", fields);
  }

  private void emit(String event, Object value) {
    output.println(JSON.<JsonNode>valueToTree(Map.of(event, value)));
  }
}
