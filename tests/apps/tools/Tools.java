import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's tools one after another in one JVM. Each line of input is a class and its arguments.
 * What the tool prints is followed by a line "exit STATUS".
 */
public final class Tools {
    private static final class Exited extends Error {
        private static final long serialVersionUID = 1;
    }

    /** The first that the running tool asked for, since it may catch Exited and exit again. */
    private static Integer status;

    private Tools() {}

    public static void main(String[] none) throws IOException, ReflectiveOperationException {
        System.setErr(System.out);
        Exit.setExitProcedure((code, message) -> {
            status = status == null ? code : status;
            throw new Exited();
        });
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            System.out.printf("%nexit %d%n", run(line.split(" ")));
        }
        System.exit(0);
    }

    private static int run(String[] words) throws ReflectiveOperationException {
        status = null;
        Object arguments = Arrays.copyOfRange(words, 1, words.length);
        try {
            Class.forName(words[0]).getMethod("main", String[].class).invoke(null, arguments);
        } catch (InvocationTargetException thrown) {
            if (status == null) {
                thrown.getCause().printStackTrace();
                return 1;
            }
        }
        return status == null ? 0 : status;
    }
}
