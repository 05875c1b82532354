package android.content;

import android.app.ActivityManager;
import android.app.job.JobScheduler;
import android.net.ConnectivityManager;
import android.os.BatteryManager;
import android.os.PowerManager;
import java.io.File;
import java.util.Map;

/** Every context is a view of one phone, which a test sets up. */
public class Context {
    public static File noBackupFolder;

    private static final Map<Class<?>, Object> SERVICES = Map.of(
            ActivityManager.class, new ActivityManager(),
            BatteryManager.class, new BatteryManager(),
            PowerManager.class, new PowerManager(),
            ConnectivityManager.class, new ConnectivityManager(),
            JobScheduler.class, new JobScheduler());

    public Context getApplicationContext() {
        return this;
    }

    public File getNoBackupFilesDir() {
        return noBackupFolder;
    }

    public final <T> T getSystemService(Class<T> kind) {
        return kind.cast(SERVICES.get(kind));
    }
}
