package org.edgefed.keyboard;

import android.inputmethodservice.InputMethodService;
import android.text.InputType;
import android.util.Log;
import android.view.KeyEvent;
import android.view.View;
import android.view.ViewGroup;
import android.view.inputmethod.EditorInfo;
import android.view.inputmethod.InputConnection;
import android.widget.Button;
import android.widget.LinearLayout;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.edgefed.android.EdgeFed;
import org.edgefed.core.Device;
import org.edgefed.core.EdgeFedException;
import org.edgefed.core.Offer;

/** A bare keyboard with three suggestions. It learns only from its own keys, and only in fields for ordinary text. */
public final class KeyboardService extends InputMethodService {
    private static final String[] ROWS = {"qwertyuiop", "asdfghjkl'", "zxcvbnm,.?"};
    private static final int ROW_HEIGHT_DP = 48;
    private static final int CONTEXT_CHARACTERS = 200;
    /** An editor's request for incognito typing; EditorInfo names it from API 26. */
    private static final int NO_PERSONALIZED_LEARNING = 0x1000000;

    private final ExecutorService worker = Executors.newSingleThreadExecutor();
    private final StringBuilder typed = new StringBuilder();
    private Device device;
    private LinearLayout suggestions;
    private boolean ordinary;
    /** Counts changes, so that suggestions for an earlier text are dropped. */
    private volatile int version;

    @Override
    public void onCreate() {
        super.onCreate();
        device = EdgeFed.device(this);
    }

    @Override
    public void onDestroy() {
        super.onDestroy();
        worker.shutdown();
    }

    @Override
    public View onCreateInputView() {
        LinearLayout keyboard = new LinearLayout(this);
        keyboard.setOrientation(LinearLayout.VERTICAL);
        suggestions = row(keyboard);
        for (String letters : ROWS) {
            LinearLayout row = row(keyboard);
            for (char letter : letters.toCharArray()) {
                key(row, String.valueOf(letter), () -> type(String.valueOf(letter), 0));
            }
        }
        LinearLayout last = row(keyboard);
        key(last, "delete", () -> {
            sendDownUpKeyEvents(KeyEvent.KEYCODE_DEL);
            typed.setLength(Math.max(0, typed.length() - 1));
        });
        key(last, "space", () -> type(" ", 0));
        key(last, "enter", () -> {
            learn();
            sendKeyChar('\n');
        });
        return keyboard;
    }

    @Override
    public void onStartInputView(EditorInfo field, boolean restarting) {
        super.onStartInputView(field, restarting);
        learn();
        int variation = field.inputType & InputType.TYPE_MASK_VARIATION;
        ordinary = (field.inputType & InputType.TYPE_MASK_CLASS) == InputType.TYPE_CLASS_TEXT
                && (field.inputType & InputType.TYPE_TEXT_FLAG_NO_SUGGESTIONS) == 0
                && (field.imeOptions & NO_PERSONALIZED_LEARNING) == 0
                && (variation == InputType.TYPE_TEXT_VARIATION_NORMAL
                        || variation == InputType.TYPE_TEXT_VARIATION_SHORT_MESSAGE
                        || variation == InputType.TYPE_TEXT_VARIATION_LONG_MESSAGE);
        suggest();
    }

    @Override
    public void onFinishInputView(boolean finishingInput) {
        learn();
        super.onFinishInputView(finishingInput);
    }

    @Override
    public void onUpdateSelection(int oldStart, int oldEnd, int start, int end, int composingStart, int composingEnd) {
        super.onUpdateSelection(oldStart, oldEnd, start, end, composingStart, composingEnd);
        if (isInputViewShown()) {
            suggest();
        }
    }

    private void type(String text, int replaced) {
        InputConnection field = getCurrentInputConnection();
        if (field != null) {
            field.deleteSurroundingText(replaced, 0);
            field.commitText(text, 1);
            if (ordinary) {
                typed.setLength(Math.max(0, typed.length() - replaced));
                typed.append(text);
            }
        }
    }

    private void learn() {
        String text = typed.toString();
        typed.setLength(0);
        if (!text.isEmpty()) {
            withModel(() -> device.addText(text));
        }
    }

    private void suggest() {
        int asked = ++version;
        suggestions.removeAllViews();
        InputConnection field = getCurrentInputConnection();
        CharSequence before = ordinary && field != null ? field.getTextBeforeCursor(CONTEXT_CHARACTERS, 0) : null;
        if (before != null) {
            withModel(() -> {
                if (asked == version) {
                    Offer offer = device.suggest(before.toString());
                    suggestions.post(() -> show(offer, asked));
                }
            });
        }
    }

    private void show(Offer offer, int asked) {
        if (asked == version) {
            for (String word : offer.words) {
                key(suggestions, word, () -> type(word + " ", offer.partial.length()));
            }
        }
    }

    /** Works off the main thread. Before the owner enrols there is no model, and nothing is stored. */
    private void withModel(Runnable work) {
        worker.execute(() -> {
            try {
                if (device.hasModel()) {
                    work.run();
                }
            } catch (EdgeFedException error) {
                Log.w("edgefed", error.getMessage());
            }
        });
    }

    private LinearLayout row(LinearLayout keyboard) {
        LinearLayout row = new LinearLayout(this);
        int height = (int) (ROW_HEIGHT_DP * getResources().getDisplayMetrics().density);
        keyboard.addView(row, ViewGroup.LayoutParams.MATCH_PARENT, height);
        return row;
    }

    private void key(LinearLayout row, String label, Runnable action) {
        Button key = new Button(this);
        key.setText(label);
        key.setAllCaps(false);
        key.setPadding(0, 0, 0, 0);
        key.setOnClickListener(view -> action.run());
        row.addView(key, new LinearLayout.LayoutParams(0, ViewGroup.LayoutParams.MATCH_PARENT, 1));
    }
}
