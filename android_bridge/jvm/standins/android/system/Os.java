package android.system;

import java.util.HashMap;
import java.util.Map;

public final class Os {
    public static final Map<String, String> environment = new HashMap<>();

    public static void setenv(String name, String value, boolean overwrite) throws ErrnoException {
        environment.put(name, value);
    }
}
