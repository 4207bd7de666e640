import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.JoinWindows;

/**
 * {@code Matches BOOTSTRAP STATE_DIR KEYS} joins orders with payments, exactly once, and counts each key's matches.
 *
 * <p>Until its input ends it sends order and payment N, under the key N % KEYS and at second N. The window reaches
 * KEYS seconds, so each matches three of the other kind. It prints "KEY COUNT ORDER PAYMENT" for each committed
 * result, and at last the number of orders.
 */
public class Matches {
  public static void main(String[] arguments) throws Exception {
    System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
    int keys = Integer.parseInt(arguments[2]);
    Map<String, Object> cluster = Map.of("bootstrap.servers", arguments[0]);
    var reading = new Properties();
    reading.putAll(cluster);
    reading.put("isolation.level", "read_committed");
    reading.put("auto.offset.reset", "earliest");

    var streams = new KafkaStreams(topology(keys), settings(cluster, arguments[1]));
    try (var results = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
        var admin = Admin.create(cluster)) {
      streams.setUncaughtExceptionHandler(Matches::fail);
      streams.start();
      var partitions = List.of(new TopicPartition("matches", 0));
      results.assign(partitions);
      var sent = CompletableFuture.supplyAsync(() -> feed(cluster, keys));
      while (!sent.isDone() || !hasConsumed(admin, 2 * sent.get())) {
        print(results);
      }
      streams.close();
      long end = results.endOffsets(partitions).get(partitions.get(0));
      while (results.position(partitions.get(0)) < end) {
        print(results);
      }
      System.out.println(sent.get());
    }
  }

  static Topology topology(int keys) {
    var builder = new StreamsBuilder();
    var window = JoinWindows.ofTimeDifferenceAndGrace(Duration.ofSeconds(keys), Duration.ofDays(1));
    builder.<String, String>stream("orders")
        .join(builder.<String, String>stream("payments"), (order, payment) -> order + " " + payment, window)
        .groupByKey()
        .aggregate(() -> "0", (key, match, last) -> (Long.parseLong(last.split(" ")[0]) + 1) + " " + match)
        .toStream()
        .to("matches");
    return builder.build();
  }

  static Properties settings(Map<String, Object> cluster, String stateDir) {
    var settings = new Properties();
    settings.putAll(cluster);
    settings.put("application.id", "matches");
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("state.dir", stateDir);
    settings.put("replication.factor", 3);
    settings.put("num.stream.threads", 2);
    settings.put("default.key.serde", Serdes.StringSerde.class);
    settings.put("default.value.serde", Serdes.StringSerde.class);
    // Without a cache every step of a count is sent, so a repeated or lost one shows.
    settings.put("statestore.cache.max.bytes", 0);
    return settings;
  }

  /** Returns how many orders it has sent. */
  static long feed(Map<String, Object> cluster, int keys) {
    var input = CompletableFuture.runAsync(() -> new Scanner(System.in).hasNext(), task -> new Thread(task).start());
    long sent = 0;
    // In the past, since a broker refuses times that are far ahead.
    long start = System.currentTimeMillis() - Duration.ofHours(12).toMillis();
    try (var producer = new KafkaProducer<>(cluster, new StringSerializer(), new StringSerializer())) {
      for (; !input.isDone(); sent++) {
        for (String topic : List.of("orders", "payments")) {
          var record = new ProducerRecord<>(topic, null, start + sent * 1000, "" + sent % keys, "" + sent);
          producer.send(record, (stored, error) -> {
            if (error != null) {
              fail(error);
            }
          });
        }
        Thread.sleep(20);
      }
    } catch (InterruptedException error) {
      fail(error);
    }
    return sent;
  }

  static boolean hasConsumed(Admin admin, long records) throws ExecutionException, InterruptedException {
    var offsets = admin.listConsumerGroupOffsets("matches").partitionsToOffsetAndMetadata().get().values();
    return offsets.stream().mapToLong(committed -> committed.offset()).sum() == records;
  }

  static void print(KafkaConsumer<String, String> results) {
    results.poll(Duration.ofMillis(200)).forEach(result -> System.out.println(result.key() + " " + result.value()));
  }

  static <T> T fail(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
    return null;
  }
}
