import static java.util.stream.Collectors.toMap;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.config.ConfigResource;

/** The admin calls of the contract. What 4.4 deprecates is all that 2.1 has. */
@SuppressWarnings({"deprecation", "removal"})
record AdminCalls(AdminClient admin, String topic, String group) {
  Object answer(JsonNode request) throws InterruptedException, ExecutionException {
    var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
    int partitions = request.path("partitions").asInt();
    var config = new HashMap<String, String>();
    request.path("config").properties().forEach(entry -> config.put(entry.getKey(), entry.getValue().asText()));

    return switch (request.get("call").asText()) {
      case "create_topic" ->
          admin.createTopics(List.of(new NewTopic(topic, partitions, (short) 1).configs(config))).all().get();
      case "grow_topic" -> admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(partitions))).all().get();
      case "set_config" -> Changed.setConfig(admin, resource, config).all().get();
      case "delete_topic" -> admin.deleteTopics(List.of(topic)).all().get();
      case "delete_group" -> admin.deleteConsumerGroups(List.of(group)).all().get();
      case "list_topics" -> admin.listTopics().names().get();
      case "list_groups" -> admin.listConsumerGroups().all().get().stream().map(listed -> listed.groupId()).toList();
      case "count_partitions" ->
          Changed.byName(admin.describeTopics(List.of(topic))).get().get(topic).partitions().size();
      case "list_overrides" -> admin.describeConfigs(List.of(resource)).all().get().get(resource).entries().stream()
          .filter(entry -> entry.source() == ConfigEntry.ConfigSource.DYNAMIC_TOPIC_CONFIG)
          .collect(toMap(ConfigEntry::name, ConfigEntry::value));
      case "describe_group" -> {
        var described = admin.describeConsumerGroups(List.of(group)).all().get().get(group);
        yield Map.of("state", described.state().toString(), "members", described.members().size());
      }
      case "list_offsets" -> admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get().entrySet()
          .stream().collect(toMap(entry -> entry.getKey().partition(), entry -> entry.getValue().offset()));
      default -> throw new IllegalArgumentException("unknown call " + request);
    };
  }
}
