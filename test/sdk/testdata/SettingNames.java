import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;

/** Prints the name of every setting of the Java clients. */
public class SettingNames {
    public static void main(String[] args) {
        ProducerConfig.configNames().forEach(System.out::println);
        ConsumerConfig.configNames().forEach(System.out::println);
        AdminClientConfig.configNames().forEach(System.out::println);
    }
}
