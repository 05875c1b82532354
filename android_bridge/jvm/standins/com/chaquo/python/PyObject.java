package com.chaquo.python;

public class PyObject {
    /** Implemented in java.py. */
    public interface Target {
        PyObject call(String name, Object[] arguments) throws Throwable;

        Object value();
    }

    private final Target target;

    public PyObject(Target target) {
        this.target = target;
    }

    public PyObject callAttrThrows(String key, Object... args) throws Throwable {
        return target.call(key, args);
    }

    public <T> T toJava(Class<T> klass) {
        return klass.cast(target.value());
    }
}
