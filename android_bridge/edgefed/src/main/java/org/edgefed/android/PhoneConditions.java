package org.edgefed.android;

import android.app.ActivityManager;
import android.content.Context;
import android.net.ConnectivityManager;
import android.os.BatteryManager;
import android.os.PowerManager;
import java.io.File;
import org.edgefed.core.Conditions;

/** Conditions from Android's system services. It is public only so that Python can call it. */
public final class PhoneConditions implements Conditions {
    private static final int THERMAL_STATUS_MODERATE = 2;

    private final BatteryManager battery;
    private final PowerManager power;
    private final ConnectivityManager network;
    private final ActivityManager activities;
    private final File home;

    PhoneConditions(Context context, File home) {
        battery = context.getSystemService(BatteryManager.class);
        power = context.getSystemService(PowerManager.class);
        network = context.getSystemService(ConnectivityManager.class);
        activities = context.getSystemService(ActivityManager.class);
        this.home = home;
    }

    @Override
    public boolean powered() {
        return battery.isCharging();
    }

    @Override
    public boolean unmetered() {
        return !network.isActiveNetworkMetered();
    }

    @Override
    public boolean idle() {
        return !power.isInteractive();
    }

    @Override
    public int batteryPercent() {
        int percent = battery.getIntProperty(BatteryManager.BATTERY_PROPERTY_CAPACITY);
        return percent > 0 ? percent : -1; // Without a reading it is 0 or the lowest int, by the app's target API.
    }

    @Override
    public boolean throttled() {
        try {
            // The method came with API 29, and this class also compiles against older ones.
            int status = (int) PowerManager.class.getMethod("getCurrentThermalStatus").invoke(power);
            return status >= THERMAL_STATUS_MODERATE;
        } catch (ReflectiveOperationException older) {
            return false;
        }
    }

    @Override
    public long freeMemoryBytes() {
        ActivityManager.MemoryInfo memory = new ActivityManager.MemoryInfo();
        activities.getMemoryInfo(memory);
        return memory.availMem;
    }

    @Override
    public long freeDiskBytes() {
        return home.getUsableSpace();
    }
}
