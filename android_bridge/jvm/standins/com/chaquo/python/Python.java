package com.chaquo.python;

import java.util.function.Function;

public class Python {
    public static class Platform {}

    /** Set in java.py. */
    public static Function<String, PyObject> modules;

    private static Python instance;

    public static boolean isStarted() {
        return instance != null;
    }

    public static void start(Platform platform) {
        if (isStarted()) {
            throw new IllegalStateException("Python already started");
        }
        instance = new Python();
    }

    public static Python getInstance() {
        return instance;
    }

    public PyObject getModule(String name) {
        return modules.apply(name);
    }
}
