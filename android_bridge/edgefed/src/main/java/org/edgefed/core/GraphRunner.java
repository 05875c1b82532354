package org.edgefed.core;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtLoggingLevel;
import ai.onnxruntime.OrtSession;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * Holds named tensors and runs ONNX graphs on them, so that weights stay here between steps. It knows nothing of
 * training: the SDK says which outputs replace which tensors.
 *
 * <p>Use it from one thread at a time. Only {@link #cancel} may be called from any.
 */
public final class GraphRunner implements AutoCloseable {
    private final OrtEnvironment environment = OrtEnvironment.getEnvironment();
    private final Map<String, Slot> held = new HashMap<>();
    /** Where the next value is written, for tensors that a graph cannot replace in place. */
    private final Map<String, Slot> spares = new HashMap<>();
    private final List<OrtSession> sessions = new ArrayList<>();
    private final OrtSession.RunOptions runOptions;
    private final int threads;
    private boolean closed;

    public GraphRunner(int threads) throws OrtException {
        environment.setTelemetry(false);
        this.threads = threads;
        runOptions = new OrtSession.RunOptions();
    }

    /** Holds a copy of {@code bytes} under {@code name}, in the same memory as before if the shape is the same. */
    public void put(String name, String type, long[] shape, byte[] bytes) throws OrtException {
        Slot slot = held.get(name);
        if (slot == null || !slot.fits(type, shape)) {
            Slot replaced = held.put(name, slot = new Slot(environment, type, shape, bytes.length));
            if (replaced != null) {
                replaced.close();
            }
        }
        slot.write(bytes);
    }

    public Tensor get(String name) {
        return slot(name).read();
    }

    /** Overwrites both copies of a tensor with zeros. */
    public void erase(String name) {
        slot(name).erase();
        if (spares.containsKey(name)) {
            spares.get(name).erase();
        }
    }

    /** {@code fixedSizes} says that all sizes in a run follow from its inputs', so memory can be laid out ahead. */
    public Graph open(byte[] model, boolean fixedSizes) throws OrtException {
        try (OrtSession.SessionOptions options = new OrtSession.SessionOptions()) {
            options.setSessionLogLevel(OrtLoggingLevel.ORT_LOGGING_LEVEL_FATAL); // Errors may quote examples.
            options.setIntraOpNumThreads(threads);
            options.setOptimizationLevel(OrtSession.SessionOptions.OptLevel.EXTENDED_OPT);
            options.setMemoryPatternOptimization(fixedSizes);
            options.addConfigEntry("session.intra_op.allow_spinning", "0");
            OrtSession session = environment.createSession(model, options);
            sessions.add(session);
            return new Graph(session);
        }
    }

    /** Makes the run under way fail before its next operator, and every later run at once. */
    public synchronized void cancel() throws OrtException {
        if (!closed) {
            runOptions.setTerminate(true);
        }
    }

    /** Overwrites every tensor and frees ONNX Runtime's memory, which the garbage collector never would. */
    @Override
    public synchronized void close() throws OrtException {
        if (closed) {
            return;
        }
        closed = true;
        for (Slot slot : held.values()) {
            slot.close();
        }
        for (Slot slot : spares.values()) {
            slot.close();
        }
        held.clear();
        spares.clear();
        runOptions.close();
        for (OrtSession session : sessions) {
            session.close();
        }
    }

    private Slot slot(String name) {
        Slot slot = held.get(name);
        if (slot == null) {
            throw new IllegalStateException("no tensor is held under the name " + name);
        }
        return slot;
    }

    /** A graph whose inputs are the held tensors of the same names. */
    public final class Graph {
        private final OrtSession session;
        private final Set<String> results;
        /** From an output's name to the tensor that it replaces. */
        private final Map<String, String> inPlace = new HashMap<>();
        private final Map<String, String> swapped = new HashMap<>();

        private Graph(OrtSession session) {
            this.session = session;
            results = new LinkedHashSet<>(session.getOutputNames());
        }

        public String[] inputs() {
            return session.getInputNames().toArray(new String[0]);
        }

        public String[] outputs() {
            return session.getOutputNames().toArray(new String[0]);
        }

        /** The names that the graph's metadata maps to {@code value}. */
        public String[] marked(String value) throws OrtException {
            List<String> names = new ArrayList<>();
            for (Map.Entry<String, String> note : session.getMetadata().getCustomMetadata().entrySet()) {
                if (note.getValue().equals(value)) {
                    names.add(note.getKey());
                }
            }
            return names.toArray(new String[0]);
        }

        /** From now on {@code output} replaces a held tensor, in its own memory or once a run has succeeded. */
        public void replace(String tensor, String output, boolean sameMemory) throws OrtException {
            results.remove(output);
            (sameMemory ? inPlace : swapped).put(output, tensor);
            if (!sameMemory && !spares.containsKey(tensor)) {
                spares.put(tensor, slot(tensor).twin());
            }
        }

        /** Returns the outputs that replace nothing, in the graph's order. */
        public Tensor[] run() throws OrtException {
            Map<String, OnnxTensor> inputs = new HashMap<>();
            Map<String, OnnxTensor> pinned = new HashMap<>();
            for (String name : session.getInputNames()) {
                inputs.put(name, slot(name).value);
            }
            for (Map.Entry<String, String> output : inPlace.entrySet()) {
                pinned.put(output.getKey(), slot(output.getValue()).value);
            }
            for (Map.Entry<String, String> output : swapped.entrySet()) {
                pinned.put(output.getKey(), spares.get(output.getValue()).value);
            }
            try (OrtSession.Result result = session.run(inputs, results, pinned, runOptions)) {
                for (String tensor : swapped.values()) {
                    spares.put(tensor, held.put(tensor, spares.get(tensor)));
                }
                Tensor[] tensors = new Tensor[results.size()];
                for (int i = 0; i < tensors.length; i++) {
                    OnnxTensor value = (OnnxTensor) result.get(pinned.size() + i); // Pinned outputs come first.
                    String type = ElementType.of(value.getInfo().type).numpy;
                    tensors[i] = new Tensor(type, value.getInfo().getShape(), value.getByteBuffer().array());
                }
                return tensors;
            }
        }
    }
}
