import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.Stores;

/** Kafka Streams, exactly once: decode, count per segment, apply a threshold and a random floor. */
public class ThresholdSelector {
    private final DatumReader<GenericRecord> reader;
    private final double threshold;
    private final double floor;
    private final CountDownLatch unread;
    private BinaryDecoder decoder;
    private GenericRecord output;

    @SuppressWarnings("unchecked")
    ThresholdSelector(Schema schema, double threshold, double floor, int outputCount) {
        this.reader = new GenericData().setFastReaderEnabled(true).createDatumReader(schema);
        this.threshold = threshold;
        this.floor = floor;
        this.unread = new CountDownLatch(outputCount);
    }

    boolean wantsReview(String segment, byte[] value) {
        decoder = DecoderFactory.get().binaryDecoder(value, decoder);
        try {
            output = reader.read(output, decoder);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        unread.countDown();
        return (Double) output.get("confidence") < threshold || ThreadLocalRandom.current().nextDouble() < floor;
    }

    KafkaStreams start(String bootstrap, String applicationId, String topic, String reviewsTopic) {
        StreamsBuilder builder = new StreamsBuilder();
        KStream<String, byte[]> outputs = builder.stream(topic, Consumed.with(Serdes.String(), Serdes.ByteArray()));
        // The topic is keyed by segment, so no repartition is needed.
        outputs.groupByKey().count(Materialized.as(Stores.inMemoryKeyValueStore("counts")));
        outputs.filter(this::wantsReview).to(reviewsTopic, Produced.with(Serdes.String(), Serdes.ByteArray()));

        Properties settings = new Properties();
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, bootstrap);
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, applicationId);
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, 500);
        settings.put(StreamsConfig.STATE_DIR_CONFIG, "state");
        settings.put(StreamsConfig.consumerPrefix("max.poll.records"), 5000);
        settings.put(StreamsConfig.consumerPrefix("receive.buffer.bytes"), -1);
        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.start();
        return streams;
    }

    public static void main(String[] args) throws Exception {
        String bootstrap = args[0], name = args[1], topic = args[2];
        Schema schema = new Schema.Parser().parse(new File(args[3]));
        double threshold = Double.parseDouble(args[4]), floor = Double.parseDouble(args[5]);
        int outputCount = Integer.parseInt(args[6]);

        // A whole pass under another application id warms the JIT compiler up. Only the second pass is measured.
        ThresholdSelector warmUp = new ThresholdSelector(schema, threshold, floor, outputCount);
        try (KafkaStreams streams = warmUp.start(bootstrap, name + "-warm-up", topic, name + ".warm-up")) {
            warmUp.unread.await();
        }
        new ThresholdSelector(schema, threshold, floor, outputCount).start(bootstrap, name, topic, name + ".reviews");
    }
}
