package org.edgefed.android;

import android.content.Context;
import android.system.Os;
import com.chaquo.python.PyException;
import com.chaquo.python.PyObject;
import com.chaquo.python.Python;
import com.chaquo.python.android.AndroidPlatform;
import java.io.File;
import org.edgefed.core.Conditions;
import org.edgefed.core.EdgeFedException;
import org.edgefed.core.Sdk;

/** The SDK under Chaquopy, started on first use. */
final class ChaquopySdk implements Sdk {
    private final Context context;
    private final File folder;
    private final Conditions conditions;
    private PyObject device;

    ChaquopySdk(Context context, File folder, Conditions conditions) {
        this.context = context;
        this.folder = folder;
        this.conditions = conditions;
    }

    @Override
    public <T> T call(Class<T> result, String method, Object... arguments) {
        try {
            // Unlike callAttr, this passes on as they are the Java exceptions that Python raises.
            PyObject value = device().callAttrThrows(method, arguments);
            return value == null ? null : value.toJava(result);
        } catch (RuntimeException | Error error) {
            throw error;
        } catch (Throwable error) {
            throw new IllegalStateException(error);
        }
    }

    private synchronized PyObject device() throws Throwable {
        if (device == null) {
            Os.setenv("ORT_DISABLE_TELEMETRY", "1", true); // Before anything loads ONNX Runtime.
            try {
                if (!Python.isStarted()) {
                    Python.start(new AndroidPlatform(context));
                }
                PyObject module = Python.getInstance().getModule("edge_android.device");
                device = module.callAttrThrows("Device", folder.getPath(), conditions);
            } catch (PyException | LinkageError error) {
                // Some phones refuse a native library. The app should go on without training.
                String cause = String.valueOf(error.getMessage()).trim().replaceAll("\\s+", " ");
                throw new EdgeFedException("edgefed cannot start on this phone: " + cause);
            }
        }
        return device;
    }
}
