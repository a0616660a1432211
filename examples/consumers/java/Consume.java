import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.avro.Conversions;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.avro.message.SchemaStore;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Prints a Spoke topic's events, reading Avro's single-object encoding with no registry.
 *
 * <pre>
 * mvn dependency:copy-dependencies -DoutputDirectory=target/lib
 * java -cp 'target/lib/*' Consume.java localhost:9092 hubspot deals [SCHEMA.avsc]
 * </pre>
 *
 * With a schema file, it reads every event as that schema, however old.
 */
public class Consume {
  public static void main(String[] args) throws IOException {
    String brokers = args[0];
    String pipeline = args[1];
    Schema readAs = args.length > 3 ? new Schema.Parser().parse(new File(args[3])) : null;

    GenericData model = new GenericData();
    model.addLogicalTypeConversion(new Conversions.DecimalConversion());
    SchemaStore schemas = fingerprint -> readSchemas(brokers, pipeline).findByFingerprint(fingerprint);
    var decoder = new BinaryMessageDecoder<GenericRecord>(model, readAs, schemas);

    try (var consumer = fromBeginning(brokers, pipeline + "." + args[2])) {
      while (true) {
        for (var message : consumer.poll(Duration.ofSeconds(1))) {
          GenericRecord event = message.value() == null ? null : decoder.decode(ByteBuffer.wrap(message.value()));
          System.out.printf("{\"key\": %s, \"event\": %s}%n", model.toString(message.key()), model.toString(event));
        }
      }
    }
  }

  /** The decoder asks once for each schema. Spoke publishes a schema before the first event that uses it. */
  private static SchemaStore readSchemas(String brokers, String pipeline) {
    var schemas = new SchemaStore.Cache();
    try (var consumer = fromBeginning(brokers, pipeline + ".state.schemas")) {
      var ends = consumer.endOffsets(consumer.assignment());
      while (ends.entrySet().stream().anyMatch(end -> consumer.position(end.getKey()) < end.getValue())) {
        for (var message : consumer.poll(Duration.ofMillis(100))) {
          schemas.addSchema(new Schema.Parser().parse(new String(message.value(), UTF_8)));
        }
      }
    }
    return schemas;
  }

  private static KafkaConsumer<String, byte[]> fromBeginning(String brokers, String topic) {
    // Java's default isolation level would also show events that were never committed.
    Map<String, Object> settings =
        Map.of("bootstrap.servers", brokers, "isolation.level", "read_committed", "allow.auto.create.topics", false);
    var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new ByteArrayDeserializer());
    List<TopicPartition> partitions =
        consumer.partitionsFor(topic).stream().map(info -> new TopicPartition(topic, info.partition())).toList();
    if (partitions.isEmpty()) {
      throw new IllegalArgumentException("there is no topic " + topic);
    }
    consumer.assign(partitions);
    consumer.seekToBeginning(partitions);
    return consumer;
  }
}
