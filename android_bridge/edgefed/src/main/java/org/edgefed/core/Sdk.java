package org.edgefed.core;

/** The Python object {@code edge_android.device.Device}. */
public interface Sdk {
    /** Calls one of its methods. A result of None is null. */
    <T> T call(Class<T> result, String method, Object... arguments);
}
