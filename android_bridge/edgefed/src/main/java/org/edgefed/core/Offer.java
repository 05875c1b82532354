package org.edgefed.core;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** A keyboard's suggestions, likeliest first. Each would replace {@code partial}, the half-typed word. */
public final class Offer {
    public final String partial;
    public final List<String> words;

    public Offer(String partial, String[] words) {
        this.partial = partial;
        this.words = Collections.unmodifiableList(Arrays.asList(words));
    }
}
