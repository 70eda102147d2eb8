import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.StateRestoreListener;

/** Counts the values of "words" by the minute, exactly once, into "counts". Arguments: brokers, state folder, and perhaps the group protocol. */
public class Counter {
  public static void main(String[] args) {
    StreamsBuilder builder = new StreamsBuilder();
    builder.stream("words", Consumed.with(Serdes.String(), Serdes.String()))
        .groupBy((key, word) -> word, Grouped.with("by-word", Serdes.String(), Serdes.String())) // a repartition
        .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofHours(1)))
        .count()
        .toStream()
        .map((window, count) -> KeyValue.pair(window.key() + "@" + window.window().start(), count.toString()))
        .to("counts", Produced.with(Serdes.String(), Serdes.String()));

    Properties settings = new Properties();
    settings.put("application.id", "counter");
    settings.put("bootstrap.servers", args[0]);
    settings.put("state.dir", args[1]);
    settings.put("processing.guarantee", "exactly_once_v2");
    if (args.length > 2) {
      settings.put("group.protocol", args[2]);
    } else {
      settings.put("group.instance.id", "only"); // so that a restart need not wait for the old session to end
    }
    KafkaStreams streams = new KafkaStreams(builder.build(), settings);
    streams.setGlobalStateRestoreListener(new StateRestoreListener() {
      public void onRestoreStart(TopicPartition changelog, String store, long from, long to) {}

      public void onBatchRestored(TopicPartition changelog, String store, long end, long records) {
        System.out.println("restored " + records + " records of " + changelog);
      }

      public void onRestoreEnd(TopicPartition changelog, String store, long records) {}
    });
    Runtime.getRuntime().addShutdownHook(new Thread(streams::close)); // after which the local state can be used again
    streams.start();
  }
}
