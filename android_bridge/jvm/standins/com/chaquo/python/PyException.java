package com.chaquo.python;

public class PyException extends RuntimeException {
    public PyException(String message) {
        super(message);
    }
}
