package org.edgefed.core;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** An array in row-major order. In examples, inputs and outputs, the first dimension counts rows. */
public final class Tensor {
    private final String type;
    private final long[] shape;
    private final byte[] bytes;

    /** Wraps little-endian {@code bytes} without copying them. {@code type} is NumPy's name, such as "float32". */
    public Tensor(String type, long[] shape, byte[] bytes) {
        int size = ElementType.named(type).onnx.size;
        double count = 1; // A long could overflow into the right answer.
        for (long length : shape) {
            count *= length < 0 ? Double.NaN : length;
        }
        if (count * size != bytes.length) {
            throw new EdgeFedException(
                    bytes.length / size + " " + type + " values do not make the shape " + Arrays.toString(shape));
        }
        this.type = type;
        this.shape = shape.clone();
        this.bytes = bytes;
    }

    /** A copy of {@code values}. Without a shape, each value is a row. */
    public static Tensor of(float[] values, long... shape) {
        byte[] bytes = new byte[values.length * 4];
        view(bytes).asFloatBuffer().put(values);
        return new Tensor("float32", orFlat(shape, values.length), bytes);
    }

    /** A copy of {@code values}. Without a shape, each value is a row. */
    public static Tensor of(long[] values, long... shape) {
        byte[] bytes = new byte[values.length * 8];
        view(bytes).asLongBuffer().put(values);
        return new Tensor("int64", orFlat(shape, values.length), bytes);
    }

    /** A copy of {@code values}. Without a shape, each value is a row. */
    public static Tensor of(boolean[] values, long... shape) {
        byte[] bytes = new byte[values.length];
        for (int i = 0; i < values.length; i++) {
            bytes[i] = (byte) (values[i] ? 1 : 0);
        }
        return new Tensor("bool", orFlat(shape, values.length), bytes);
    }

    public String type() {
        return type;
    }

    public long[] shape() {
        return shape.clone();
    }

    /** The content itself, not a copy. */
    public byte[] bytes() {
        return bytes;
    }

    public float[] floats() {
        float[] values = new float[bytes.length / 4];
        viewAs("float32").asFloatBuffer().get(values);
        return values;
    }

    public long[] longs() {
        long[] values = new long[bytes.length / 8];
        viewAs("int64").asLongBuffer().get(values);
        return values;
    }

    private ByteBuffer viewAs(String wanted) {
        if (!type.equals(wanted)) {
            throw new EdgeFedException("this tensor holds " + type + ", not " + wanted);
        }
        return view(bytes);
    }

    private static ByteBuffer view(byte[] bytes) {
        return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
    }

    private static long[] orFlat(long[] shape, int count) {
        return shape.length > 0 ? shape : new long[] {count};
    }
}
