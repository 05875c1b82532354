package org.edgefed.android;

import android.content.Context;
import java.io.File;
import org.edgefed.core.Device;

/** Where an app gets its {@link Device}. */
public final class EdgeFed {
    static final String TAG = "edgefed";

    private static Device device;

    private EdgeFed() {}

    /** This process's device. The call is quick: Python starts when the device is first used. */
    public static synchronized Device device(Context context) {
        if (device == null) {
            Context app = context.getApplicationContext();
            // A backup would carry examples off the phone, and restoring one would roll the privacy ledger back.
            File home = app.getNoBackupFilesDir();
            ChaquopySdk sdk = new ChaquopySdk(app, new File(home, "edgefed"), new PhoneConditions(app, home));
            device = new Device(sdk, () -> TrainingJob.scheduleNow(app));
            TrainingJob.scheduleIfMissing(app);
        }
        return device;
    }
}
