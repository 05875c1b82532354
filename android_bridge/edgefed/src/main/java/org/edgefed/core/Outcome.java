package org.edgefed.core;

import java.util.Arrays;
import java.util.List;

/** How a visit to the server ended, and when the next is worth waking the phone for. */
public final class Outcome {
    /** After these the server has said when to come back. */
    private static final List<String> PACED =
            Arrays.asList("contributed", "abandoned", "late", "not_needed", "too_few", "paused", "kept");
    private static final double SHORTEST_SECONDS = 10;
    private static final double OBSTACLE_SECONDS = 600;
    private static final double DAY_SECONDS = 86_400;

    /** The SDK's word for it, such as "contributed" or "conditions". */
    public final String status;
    private final double retryAfter;
    private final boolean last;
    private final String text;

    public Outcome(String status, double retryAfter, boolean last, String text) {
        this.status = status;
        this.retryAfter = retryAfter;
        this.last = last;
        this.text = text;
    }

    /** A failure that waiting is unlikely to mend. */
    public static Outcome failure(String cause) {
        return new Outcome("failed", 0, true, cause);
    }

    /**
     * When training is over there is still a visit a day, for releases and to expire examples. After an obstacle the
     * wait is long and random: a new process has forgotten its earlier failures, and phones must not return together.
     */
    public long delayMillis() {
        double least = last ? DAY_SECONDS : PACED.contains(status) ? SHORTEST_SECONDS : OBSTACLE_SECONDS;
        return (long) (1000 * Math.max(retryAfter, least * (1 + Math.random() / 2)));
    }

    @Override
    public String toString() {
        return text;
    }
}
