package android.app;

public class ActivityManager {
    public static volatile long available;

    public static class MemoryInfo {
        public long availMem;
    }

    public void getMemoryInfo(MemoryInfo memory) {
        memory.availMem = available;
    }
}
