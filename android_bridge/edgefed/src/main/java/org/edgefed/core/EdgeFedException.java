package org.edgefed.core;

/** A failure that the app or its user can cause or mend. The message is one line that names the cause. */
public final class EdgeFedException extends RuntimeException {
    private static final long serialVersionUID = 1;

    public EdgeFedException(String message) {
        super(message);
    }
}
