import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/**
 * Runs a SQL file in an embedded Flink and prints each change to its result, for those without Flink's SQL client.
 *
 * <pre>
 * mvn dependency:copy-dependencies -DoutputDirectory=target/lib
 * java -cp 'target/lib/*' RunSql.java total.sql
 * </pre>
 */
public class RunSql {
  public static void main(String[] args) throws Exception {
    TableEnvironment flink = TableEnvironment.create(Configuration.fromMap(Map.of(
        "parallelism.default", "1",
        "rest.bind-address", "127.0.0.1",
        "jobmanager.bind-host", "127.0.0.1",
        "taskmanager.bind-host", "127.0.0.1")));
    String script = Files.readString(Path.of(args[0])).replaceAll("(?m)^--.*$", "");
    for (String statement : script.strip().split(";\\s*")) {
      if (statement.startsWith("SET")) {
        String[] quoted = statement.split("'");
        flink.getConfig().set(quoted[1], quoted[3]);
      } else if (statement.startsWith("SELECT")) {
        flink.executeSql(statement).collect().forEachRemaining(System.out::println);
      } else {
        flink.executeSql(statement);
      }
    }
  }
}
