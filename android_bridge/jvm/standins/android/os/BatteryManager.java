package android.os;

public class BatteryManager {
    private static final int BATTERY_PROPERTY_CAPACITY = 4;

    public static volatile boolean charging;
    public static volatile int capacity;

    public boolean isCharging() {
        return charging;
    }

    public int getIntProperty(int id) {
        return id == BATTERY_PROPERTY_CAPACITY ? capacity : Integer.MIN_VALUE;
    }
}
