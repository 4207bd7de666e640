import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.util.ratelimit.RateLimiterStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.datagen.source.DataGeneratorSource;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * {@code Numbers BOOTSTRAP TOPIC COUNT NAMING} writes the numbers below COUNT through Flink's exactly-once sink, a
 * hundred to a checkpoint. The job fails once amid a transaction, and prints "recovered" at its next checkpoint.
 */
public class Numbers {
  public static void main(String[] arguments) throws Exception {
    System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
    var settings = new Configuration();
    settings.setString("restart-strategy.type", "fixed-delay");
    settings.setString("restart-strategy.fixed-delay.attempts", "20");
    settings.setString("restart-strategy.fixed-delay.delay", "200 ms");
    for (String key : new String[] {"rest.address", "rest.bind-address", "jobmanager.bind-host",
        "jobmanager.rpc.address", "taskmanager.bind-host", "taskmanager.host"}) {
      settings.setString(key, "127.0.0.1");
    }
    var job = StreamExecutionEnvironment.createLocalEnvironment(1, settings);
    job.enableCheckpointing(300);

    long count = Long.parseLong(arguments[2]);
    var numbers = new DataGeneratorSource<>(it -> it, count, RateLimiterStrategy.perCheckpoint(100), Types.LONG);
    var sink = KafkaSink.<String>builder()
        .setBootstrapServers(arguments[0])
        .setRecordSerializer(KafkaRecordSerializationSchema.<String>builder()
            .setTopic(arguments[1])
            .setValueSerializationSchema(new SimpleStringSchema())
            .build())
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setTransactionalIdPrefix(arguments[1])
        .setTransactionNamingStrategy(TransactionNamingStrategy.valueOf(arguments[3]))
        .setProperty("transaction.timeout.ms", "900000")
        .build();
    job.fromSource(numbers, WatermarkStrategy.noWatermarks(), "numbers").map(new FailOnce()).sinkTo(sink);
    job.execute();
  }

  static class FailOnce extends RichMapFunction<Long, String> implements CheckpointListener {
    private static final long serialVersionUID = 1;
    private static volatile boolean hasFailed;
    private static volatile boolean hasRecovered;

    @Override
    public String map(Long number) throws InterruptedException {
      if (number == 450 && !hasFailed) {
        hasFailed = true;
        // Lets the producer send what the transaction has so far.
        Thread.sleep(500);
        throw new IllegalStateException("a failure on purpose");
      }
      return number.toString();
    }

    @Override
    public void notifyCheckpointComplete(long checkpoint) {
      if (hasFailed && !hasRecovered) {
        hasRecovered = true;
        System.out.println("recovered");
      }
    }
  }
}
