import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** Runs a file of Flink SQL on a cluster in this process, each statement to its end. */
public final class Statements {
    private Statements() {}

    public static void main(String[] arguments) throws Exception {
        Configuration settings = new Configuration();
        settings.setString("parallelism.default", "1");
        settings.setString("rest.bind-address", "127.0.0.1");
        settings.setString("table.local-time-zone", "UTC");
        TableEnvironment flink = TableEnvironment.create(settings);
        for (String statement : Files.readString(Path.of(arguments[0])).split(";\n")) {
            flink.executeSql(statement).await();
        }
    }
}
