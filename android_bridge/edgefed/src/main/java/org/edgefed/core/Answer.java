package org.edgefed.core;

import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;

/** What the model says of one {@link Row}. */
public final class Answer {
    /** The likeliest class. Null for a model that predicts numbers, and where there is a {@link #problem}. */
    public final String label;

    /** By class, in the model's order. */
    public final Map<String, Double> probabilities;

    /** The predicted numbers, in the raw data's units. Empty for a classifier. */
    public final double[] values;

    /** Why the row has no answer, or null. */
    public final String problem;

    public Answer(String label, String[] classes, double[] shares, double[] values, String problem) {
        Map<String, Double> byClass = new LinkedHashMap<>();
        for (int i = 0; i < classes.length; i++) {
            byClass.put(classes[i], shares[i]);
        }
        this.label = label;
        this.probabilities = Collections.unmodifiableMap(byClass);
        this.values = values;
        this.problem = problem;
    }
}
