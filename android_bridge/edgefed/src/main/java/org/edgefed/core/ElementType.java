package org.edgefed.core;

import ai.onnxruntime.OnnxJavaType;

/** The element types that cross the bridge, under NumPy's names and ONNX Runtime's. */
enum ElementType {
    BOOL("bool", OnnxJavaType.BOOL),
    UINT8("uint8", OnnxJavaType.UINT8),
    INT8("int8", OnnxJavaType.INT8),
    INT16("int16", OnnxJavaType.INT16),
    INT32("int32", OnnxJavaType.INT32),
    INT64("int64", OnnxJavaType.INT64),
    FLOAT32("float32", OnnxJavaType.FLOAT),
    FLOAT64("float64", OnnxJavaType.DOUBLE);

    final String numpy;
    final OnnxJavaType onnx;

    ElementType(String numpy, OnnxJavaType onnx) {
        this.numpy = numpy;
        this.onnx = onnx;
    }

    static ElementType named(String numpy) {
        for (ElementType type : values()) {
            if (type.numpy.equals(numpy)) {
                return type;
            }
        }
        throw new EdgeFedException("a tensor cannot hold " + numpy);
    }

    static ElementType of(OnnxJavaType onnx) {
        for (ElementType type : values()) {
            if (type.onnx == onnx) {
                return type;
            }
        }
        throw new EdgeFedException("a tensor cannot hold " + onnx);
    }
}
