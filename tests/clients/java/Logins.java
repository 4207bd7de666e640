import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The command `log_in` of ../README.md, for Kafka's newest Java client. */
public final class Logins implements AutoCloseable {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final String SECURITY = "org.apache.kafka.common.security.";

  private final Map<String, Object> settings = new HashMap<>();
  private final TopicPartition partition;
  private final KafkaProducer<String, String> producer;
  private KafkaConsumer<String, String> consumer;

  private Logins(String topic, JsonNode login) throws IOException {
    partition = new TopicPartition(topic, 0);
    settings.put("bootstrap.servers", login.get("bootstrap").asText());
    settings.put("security.protocol", login.get("protocol").asText());
    settings.put("ssl.truststore.type", "PEM");
    settings.put("ssl.truststore.location", login.get("authority").asText());
    settings.put("fetch.max.wait.ms", 50);
    if (login.has("identity")) {
      settings.put("ssl.keystore.type", "PEM");
      settings.put("ssl.keystore.location", login.get("identity").asText());
    }
    if (login.has("mechanism")) {
      useSasl(login.get("mechanism").asText(), login.get("user").asText(), login.get("password").asText());
    }
    producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
  }

  public static void main(String[] arguments) throws IOException, InterruptedException {
    String topic = JSON.readTree(arguments[1]).get("topic").asText();
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    var output = new PrintStream(System.out, true, UTF_8);
    // The library logs to System.out.
    System.setOut(System.err);
    String line = input.readLine();
    while (line != null) {
      try (var clients = new Logins(topic, JSON.readTree(line))) {
        for (String login = line; login.equals(line); line = input.readLine()) {
          output.println(JSON.createObjectNode().put("answer", clients.roundTrip()));
        }
      }
    }
  }

  private void useSasl(String mechanism, String user, String password) throws IOException {
    settings.put("sasl.mechanism", mechanism);
    if (!mechanism.equals("OAUTHBEARER")) {
      String module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
      settings.put(
          "sasl.jaas.config",
          "%s%s required username=\"%s\" password=\"%s\";".formatted(SECURITY, module, user, password));
      return;
    }
    Path token = Files.writeString(Files.createTempFile("token", null), password);
    token.toFile().deleteOnExit();
    String url = "file:" + token;
    System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", url);
    System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.files", token.toString());
    settings.put("sasl.oauthbearer.token.endpoint.url", url);
    settings.put("sasl.login.callback.handler.class", SECURITY + "oauthbearer.OAuthBearerLoginCallbackHandler");
    settings.put("sasl.jaas.config", SECURITY + "oauthbearer.OAuthBearerLoginModule required;");
  }

  /** Null, or why it failed. */
  private String roundTrip() throws InterruptedException {
    try {
      long offset = producer.send(new ProducerRecord<>(partition.topic(), "hello")).get().offset();
      if (consumer == null) {
        consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        consumer.assign(List.of(partition));
        consumer.seek(partition, offset);
      }
      while (consumer.position(partition) <= offset) {
        consumer.poll(Duration.ofMillis(100));
      }
      return null;
    } catch (ExecutionException | KafkaException error) {
      return error + ": " + error.getCause();
    }
  }

  @Override
  public void close() {
    producer.close(Duration.ZERO);
    if (consumer != null) {
      consumer.close();
    }
  }
}
