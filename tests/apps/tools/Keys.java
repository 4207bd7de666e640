import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.server.config.AbstractKafkaConfig;
import org.apache.kafka.storage.internals.log.LogConfig;

/** Prints each of Kafka's keys as "topic KEY", or as "broker KEY=DEFAULT" if it has a default. */
public final class Keys {
    private Keys() {}

    public static void main(String[] none) {
        new LogConfig(Map.of()).values().keySet().forEach(key -> System.out.println("topic " + key));
        for (ConfigDef.ConfigKey key : AbstractKafkaConfig.CONFIG_DEF.configKeys().values()) {
            if (key.hasDefault() && key.defaultValue != null) {
                String value = ConfigDef.convertToString(key.defaultValue, key.type);
                System.out.println("broker " + key.name + "=" + value);
            }
        }
    }
}
