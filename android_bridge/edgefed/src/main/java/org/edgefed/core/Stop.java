package org.edgefed.core;

import java.util.concurrent.CountDownLatch;

/** Asks one piece of work to end. {@link #request} returns at once, so the main thread may call it. */
public final class Stop {
    private final CountDownLatch latch = new CountDownLatch(1);

    public void request() {
        latch.countDown();
    }

    public boolean isRequested() {
        return latch.getCount() == 0;
    }

    public void waitFor() throws InterruptedException {
        latch.await();
    }
}
