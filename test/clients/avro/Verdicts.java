import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.avro.AvroRuntimeException;
import org.apache.avro.Schema;
import org.apache.avro.SchemaCompatibility;

/** For each line of a reader's and a writer's schema, with a tab between, prints Avro's verdict, a tab, and the reader's as Avro prints it. */
public class Verdicts {
  public static void main(String[] args) {
    new BufferedReader(new InputStreamReader(System.in)).lines().forEach(line -> {
      String[] pair = line.split("\t");
      Schema reader = new Schema.Parser().parse(pair[0]), writer = new Schema.Parser().parse(pair[1]);
      String verdict;
      try {
        verdict = SchemaCompatibility.checkReaderWriterCompatibility(reader, writer).getType().name();
      } catch (AvroRuntimeException aliasMatchesTwoFields) {
        verdict = "INCOMPATIBLE";
      }
      System.out.println(verdict + "\t" + reader);
    });
  }
}
