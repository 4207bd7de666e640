import java.io.IOException;
import java.io.PrintStream;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * A member of a share group: {@code ShareWorker BOOTSTRAP GROUP TOPIC}. It runs until its input ends.
 *
 * <p>A record's value starts with what to do: accept, reject, release (once) or renew (once). For each verdict it
 * prints the value, the verdict, the delivery count, and whether the broker confirmed it.
 */
public final class ShareWorker {
  private static final Duration POLL = Duration.ofMillis(100);

  private final Set<String> renewed = new HashSet<>();

  public static void main(String[] arguments) throws Exception {
    PrintStream output = System.out;
    // The library logs to System.out.
    System.setOut(System.err);
    var end = new FutureTask<>(ShareWorker::readInput);
    var reader = new Thread(end);
    reader.setDaemon(true);
    reader.start();
    Map<String, Object> settings = Map.of(
        "bootstrap.servers", arguments[0],
        "group.id", arguments[1],
        "share.acknowledgement.mode", "explicit",
        "metadata.max.age.ms", 1000);
    var worker = new ShareWorker();
    try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(arguments[2]));
      while (!end.isDone()) {
        worker.work(consumer, output);
      }
    }
  }

  private static int readInput() throws IOException {
    return System.in.readAllBytes().length;
  }

  private void work(KafkaShareConsumer<String, String> consumer, PrintStream output) {
    var lines = new ArrayList<String>();
    for (var record : consumer.poll(POLL)) {
      AcknowledgeType verdict = judge(record);
      consumer.acknowledge(record, verdict);
      lines.add(record.value() + " " + verdict + " " + record.deliveryCount().orElseThrow());
    }
    if (!lines.isEmpty()) {
      boolean confirmed = consumer.commitSync().values().stream().allMatch(Optional::isEmpty);
      lines.forEach(line -> output.println(line + " " + confirmed));
    }
  }

  private AcknowledgeType judge(ConsumerRecord<String, String> record) {
    String value = record.value();
    if (value.startsWith("reject")) {
      return AcknowledgeType.REJECT;
    } else if (value.startsWith("release") && record.deliveryCount().orElseThrow() == 1) {
      return AcknowledgeType.RELEASE;
    } else if (value.startsWith("renew") && renewed.add(value)) {
      return AcknowledgeType.RENEW;
    }
    return AcknowledgeType.ACCEPT;
  }
}
