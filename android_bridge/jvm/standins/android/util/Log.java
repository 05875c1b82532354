package android.util;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;

public final class Log {
    public static final List<String> lines = new CopyOnWriteArrayList<>();

    public static int i(String tag, String message) {
        lines.add(message);
        return 0;
    }

    public static int e(String tag, String message, Throwable error) {
        return i(tag, message + ": " + error);
    }
}
