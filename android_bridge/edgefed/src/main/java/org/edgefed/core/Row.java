package org.edgefed.core;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.LinkedHashMap;
import java.util.Map;

/** One raw example, by the names of the columns that a plan's features read. It keeps copies of what it is given. */
public final class Row {
    /** A text, a tensor, a file's content as a tensor of bytes, or with neither a missing value. */
    public static final class Cell {
        public final String name;
        public final String text;
        public final Tensor tensor;
        public final boolean isFile;

        private Cell(String name, String text, Tensor tensor, boolean isFile) {
            this.name = name;
            this.text = text;
            this.tensor = tensor;
            this.isFile = isFile;
        }
    }

    private final Map<String, Cell> cells = new LinkedHashMap<>();

    /** A category, a class's name, a date or a text. Null is a missing value. */
    public Row put(String name, String text) {
        return with(new Cell(name, text, null, false));
    }

    public Row put(String name, long number) {
        return put(name, "int64", new long[0], buffer(8).putLong(number));
    }

    /** NaN is a missing value. */
    public Row put(String name, double number) {
        if (Double.isNaN(number)) {
            return put(name, (String) null);
        }
        return put(name, "float64", new long[0], buffer(8).putDouble(number));
    }

    /** One example's array, without an axis for rows. */
    public Row put(String name, Tensor array) {
        return put(name, array.type(), array.shape(), ByteBuffer.wrap(array.bytes().clone()));
    }

    /** The content of a file, such as a JPEG or a WAV. */
    public Row putFile(String name, byte[] content) {
        return with(new Cell(name, null, new Tensor("uint8", new long[] {content.length}, content.clone()), true));
    }

    /** A picture as {@code Bitmap.getPixels} gives it: rows of ARGB. What is transparent becomes white. */
    public Row putPixels(String name, int[] argb, int width, int height) {
        ByteBuffer rgb = buffer(3 * argb.length);
        for (int pixel : argb) {
            int opacity = pixel >>> 24;
            for (int shift = 16; shift >= 0; shift -= 8) {
                int darkness = 255 - (pixel >> shift & 255);
                rgb.put((byte) (255 - (darkness * opacity + 127) / 255));
            }
        }
        return put(name, "uint8", new long[] {height, width, 3}, rgb);
    }

    /** One channel of sound as {@code AudioRecord} gives it, at the plan's rate. */
    public Row putSamples(String name, short[] samples) {
        ByteBuffer bytes = buffer(2 * samples.length);
        bytes.asShortBuffer().put(samples);
        return put(name, "int16", new long[] {samples.length}, bytes);
    }

    public Cell[] cells() {
        return cells.values().toArray(new Cell[0]);
    }

    private Row put(String name, String type, long[] shape, ByteBuffer bytes) {
        return with(new Cell(name, null, new Tensor(type, shape, bytes.array()), false));
    }

    private Row with(Cell cell) {
        cells.put(cell.name, cell);
        return this;
    }

    private static ByteBuffer buffer(int size) {
        return ByteBuffer.allocate(size).order(ByteOrder.LITTLE_ENDIAN);
    }
}
