package android.os;

public final class PowerManager {
    public static volatile boolean interactive;
    public static volatile int thermalStatus;

    public boolean isInteractive() {
        return interactive;
    }

    public int getCurrentThermalStatus() {
        return thermalStatus;
    }
}
