import java.util.Map;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.AlterConfigsResult;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.DescribeTopicsResult;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.KafkaFuture;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** The calls that differ between versions of the client, as 3.1 and later have them. */
final class Changed {
  private Changed() {}

  static AlterConfigsResult setConfig(AdminClient admin, ConfigResource resource, Map<String, String> config) {
    var entries = config.entrySet().stream().map(entry -> new ConfigEntry(entry.getKey(), entry.getValue()));
    var changes = entries.map(entry -> new AlterConfigOp(entry, AlterConfigOp.OpType.SET));
    return admin.incrementalAlterConfigs(Map.of(resource, changes.toList()));
  }

  static KafkaFuture<Map<String, TopicDescription>> byName(DescribeTopicsResult result) {
    return result.allTopicNames();
  }

  static void sendOffsets(
      Producer<?, ?> producer, Map<TopicPartition, OffsetAndMetadata> offsets, Consumer<?, ?> member, String group) {
    producer.sendOffsetsToTransaction(offsets, member.groupMetadata());
  }
}
