package android.net;

public class ConnectivityManager {
    public static volatile boolean metered;

    public boolean isActiveNetworkMetered() {
        return metered;
    }
}
