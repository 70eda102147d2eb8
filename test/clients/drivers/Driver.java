import com.fasterxml.jackson.databind.*;
import java.io.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.*;

/** Drives Kafka's Java client, 3.x or 4.x. The verbs are described in driver_test.go. */
public class Driver {
  static final ObjectMapper JSON = new ObjectMapper();

  KafkaProducer<String, String> producer;
  KafkaConsumer<String, String> consumer;

  public static void main(String[] args) {
    Map<Long, Driver> sessions = new ConcurrentHashMap<>();
    ExecutorService threads = Executors.newCachedThreadPool();
    new BufferedReader(new InputStreamReader(System.in)).lines().forEach(line -> threads.submit(() -> {
      JsonNode request = JSON.readTree(line);
      Map<String, Object> reply = new HashMap<>();
      reply.put("id", request.get("id").asLong());
      try {
        sessions.computeIfAbsent(request.get("session").asLong(), id -> new Driver()).serve(request, reply);
      } catch (Exception e) {
        reply.put("error", e + ", caused by " + e.getCause());
      }
      System.out.println(JSON.writeValueAsString(reply));
      return null;
    }));
    threads.shutdown();
  }

  static Map<String, Object> settings(JsonNode r) {
    Map<String, Object> s = new HashMap<>();
    s.put("bootstrap.servers", JSON.convertValue(r.get("brokers"), List.class));
    String user = r.get("user").asText(), password = r.get("password").asText(), tokenUrl = r.get("token_url").asText();
    if (r.get("ca").asText().isEmpty()) return s;
    s.putAll(Map.of("security.protocol", "SASL_SSL", "ssl.truststore.type", "PEM", "ssl.truststore.location", r.get("ca").asText()));
    if (!r.get("cert_file").asText().isEmpty()) {
      s.putAll(Map.of("security.protocol", "SSL", "ssl.keystore.type", "PEM", "ssl.keystore.location", r.get("cert_file").asText()));
    } else if (!tokenUrl.isEmpty()) {
      String oauth = "org.apache.kafka.common.security.oauthbearer.";
      System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", tokenUrl);
      s.putAll(Map.of("sasl.mechanism", "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url", tokenUrl,
          "sasl.login.callback.handler.class", oauth + "OAuthBearerLoginCallbackHandler",
          "sasl.login.refresh.min.period.seconds", "0", "sasl.login.refresh.buffer.seconds", "0", // the tokens last seconds
          "sasl.jaas.config", oauth + "OAuthBearerLoginModule required clientId=" + user + " clientSecret=" + password + ";"));
    } else {
      s.putAll(Map.of("sasl.mechanism", "SCRAM-SHA-512", "sasl.jaas.config",
          "org.apache.kafka.common.security.scram.ScramLoginModule required username=" + (user.isEmpty() ? "admin" : user) + " password=" + password + ";"));
    }
    return s;
  }

  void serve(JsonNode r, Map<String, Object> reply) throws Exception {
    Map<String, Object> s = settings(r);
    String topic = r.get("topic").asText(), group = r.get("group").asText();
    long number = r.get("number").asLong();
    switch (r.get("verb").asText()) {
      case "producer" -> {
        String codec = r.get("codec").asText(), txn = r.get("txn").asText();
        if (!codec.isEmpty()) s.put("compression.type", codec);
        if (!txn.isEmpty()) s.put("transactional.id", txn);
        producer = new KafkaProducer<>(s, new StringSerializer(), new StringSerializer());
        if (!txn.isEmpty()) producer.initTransactions();
      }
      case "send" -> {
        List<Future<RecordMetadata>> sends = new ArrayList<>();
        for (JsonNode x : r.get("records")) {
          var out = new ProducerRecord<>(topic, x.get("partition").asInt(), x.get("key").asText(), x.get("value").asText());
          out.headers().add("h", "v".getBytes());
          sends.add(producer.send(out));
        }
        for (var send : sends) send.get();
      }
      case "flood" -> { // creates the topic, and at once sends that many records as fast as it can
        try (Admin admin = Admin.create(s)) {
          admin.createTopics(List.of(new NewTopic(topic, Optional.of(64), Optional.empty()))).all().get();
        }
        List<Future<RecordMetadata>> sends = new ArrayList<>();
        String value = "v".repeat(200);
        for (int i = 0; i < number; i++) sends.add(producer.send(new ProducerRecord<>(topic, "" + i, value)));
        for (var send : sends) send.get();
      }
      case "throttled" -> producer.metrics().forEach((name, metric) -> {
        if (name.name().equals("produce-throttle-time-max")) reply.put("number", ((Double) metric.metricValue()).longValue());
      });
      case "begin" -> producer.beginTransaction();
      case "commit" -> producer.commitTransaction();
      case "abort" -> producer.abortTransaction();
      case "send-offset" -> {
        s.put("group.id", group);
        try (var reader = newConsumer(s)) {
          producer.sendOffsetsToTransaction(Map.of(new TopicPartition(topic + "-in", 0), new OffsetAndMetadata(number)), reader.groupMetadata());
        }
      }
      case "consumer" -> {
        s.putAll(Map.of("group.id", group, "auto.offset.reset", "earliest"));
        if (r.get("committed").asBoolean()) s.put("isolation.level", "read_committed");
        if (r.get("modern").asBoolean()) s.put("group.protocol", "consumer");
        consumer = newConsumer(s);
        consumer.subscribe(List.of(topic));
      }
      case "poll" -> {
        List<Object> records = new ArrayList<>();
        for (var x : consumer.poll(Duration.ofMillis(200))) {
          Header h = x.headers().lastHeader("h");
          records.add(Map.of("partition", x.partition(), "offset", x.offset(), "key", x.key(), "value", x.value(),
              "header", h == null ? "" : new String(h.value())));
        }
        reply.put("records", records);
      }
      case "close" -> {
        if (producer != null) producer.close();
        if (consumer != null) consumer.close();
      }
      case "offset-at" -> {
        try (var reader = newConsumer(s)) {
          TopicPartition partition = new TopicPartition(topic, 0);
          reply.put("number", reader.offsetsForTimes(Map.of(partition, number)).get(partition).offset());
        }
      }
      case "create" -> {
        try (Admin admin = Admin.create(s)) {
          admin.createTopics(List.of(new NewTopic(topic, 2, (short) 3).configs(Map.of("retention.ms", "" + number)))).all().get();
          admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(3))).all().get();
          ConfigResource resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
          reply.put("number", Long.valueOf(admin.describeConfigs(List.of(resource)).all().get().get(resource).get("retention.ms").value()));
        }
      }
      case "delete" -> {
        try (Admin admin = Admin.create(s)) {
          admin.deleteTopics(List.of(topic)).all().get();
        }
      }
      default -> throw new IllegalArgumentException("the driver has no such verb");
    }
  }

  static KafkaConsumer<String, String> newConsumer(Map<String, Object> settings) {
    return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
  }
}
