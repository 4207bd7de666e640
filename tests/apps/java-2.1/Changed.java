import java.util.Map;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.AlterConfigsResult;
import org.apache.kafka.clients.admin.Config;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.DescribeTopicsResult;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.KafkaFuture;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** The calls that differ between versions of the client, as 2.1 has them. */
final class Changed {
  private Changed() {}

  static AlterConfigsResult setConfig(AdminClient admin, ConfigResource resource, Map<String, String> config) {
    var entries = config.entrySet().stream().map(entry -> new ConfigEntry(entry.getKey(), entry.getValue()));
    return admin.alterConfigs(Map.of(resource, new Config(entries.toList())));
  }

  static KafkaFuture<Map<String, TopicDescription>> byName(DescribeTopicsResult result) {
    return result.all();
  }

  static void sendOffsets(
      Producer<?, ?> producer, Map<TopicPartition, OffsetAndMetadata> offsets, Consumer<?, ?> member, String group) {
    producer.sendOffsetsToTransaction(offsets, group);
  }
}
