package org.edgefed.core;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** Memory that both Java and ONNX Runtime read and write, with no copy between them. */
final class Slot {
    private static final byte[] ZEROS = new byte[1 << 16];

    final OnnxTensor value;
    private final OrtEnvironment environment;
    private final String type;
    private final long[] shape;
    private final ByteBuffer memory;

    Slot(OrtEnvironment environment, String type, long[] shape, int size) throws OrtException {
        this.environment = environment;
        this.type = type;
        this.shape = shape;
        memory = ByteBuffer.allocateDirect(size).order(ByteOrder.nativeOrder());
        value = OnnxTensor.createTensor(environment, memory, shape, ElementType.named(type).onnx);
    }

    Slot twin() throws OrtException {
        return new Slot(environment, type, shape, memory.capacity());
    }

    boolean fits(String otherType, long[] otherShape) {
        return type.equals(otherType) && Arrays.equals(shape, otherShape);
    }

    void write(byte[] bytes) {
        memory.duplicate().put(bytes);
    }

    Tensor read() {
        byte[] bytes = new byte[memory.capacity()];
        memory.duplicate().get(bytes);
        return new Tensor(type, shape, bytes);
    }

    void erase() {
        ByteBuffer rest = memory.duplicate();
        while (rest.hasRemaining()) {
            rest.put(ZEROS, 0, Math.min(ZEROS.length, rest.remaining()));
        }
    }

    void close() {
        if (!value.isClosed()) {
            erase();
            value.close();
        }
    }
}
