import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import org.apache.kafka.clients.admin.NewTopic;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.SpringBootConfiguration;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.TopicBuilder;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.util.backoff.FixedBackOff;

/**
 * A Spring Boot application that declares its topics, sends each line of its input, and listens. It prints
 * "taken LINE", but fails on a line that starts with "bad", which comes back as "dead LINE".
 */
@SpringBootConfiguration
@EnableAutoConfiguration
public class Orders {
  private static final PrintStream OUTPUT = System.out;

  public static void main(String[] arguments) throws IOException {
    // Spring logs to System.out.
    System.setOut(System.err);
    try (var context = SpringApplication.run(Orders.class, arguments)) {
      @SuppressWarnings("unchecked")
      KafkaTemplate<String, String> template = context.getBean(KafkaTemplate.class);
      var input = new BufferedReader(new InputStreamReader(System.in));
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        template.send("orders", line, line).join();
      }
    }
  }

  @Bean
  NewTopic liveOrders() {
    return TopicBuilder.name("orders").partitions(3).build();
  }

  @Bean
  NewTopic deadOrders() {
    return TopicBuilder.name("orders-dlt").partitions(3).build();
  }

  @Bean
  DefaultErrorHandler retryOnce(KafkaTemplate<?, ?> template) {
    return new DefaultErrorHandler(new DeadLetterPublishingRecoverer(template), new FixedBackOff(0, 1));
  }

  @KafkaListener(id = "takers", topics = "orders")
  void take(String order) {
    if (order.startsWith("bad")) {
      throw new IllegalStateException(order);
    }
    OUTPUT.println("taken " + order);
  }

  @KafkaListener(id = "mourners", topics = "orders-dlt")
  void mourn(String order) {
    OUTPUT.println("dead " + order);
  }
}
