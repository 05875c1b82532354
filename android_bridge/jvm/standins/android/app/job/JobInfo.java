package android.app.job;

import android.content.ComponentName;

public class JobInfo {
    public int id;
    public ComponentName service;
    public boolean charging;
    public boolean idle;
    public boolean persisted;
    public int network;
    public long latencyMillis;

    public static final class Builder {
        private final JobInfo job = new JobInfo();

        public Builder(int id, ComponentName service) {
            job.id = id;
            job.service = service;
        }

        public Builder setRequiresCharging(boolean required) {
            job.charging = required;
            return this;
        }

        public Builder setRequiresDeviceIdle(boolean required) {
            job.idle = required;
            return this;
        }

        public Builder setRequiredNetworkType(int type) {
            job.network = type;
            return this;
        }

        public Builder setPersisted(boolean persisted) {
            job.persisted = persisted;
            return this;
        }

        public Builder setMinimumLatency(long millis) {
            job.latencyMillis = millis;
            return this;
        }

        public JobInfo build() {
            return job;
        }
    }

    public int getId() {
        return id;
    }
}
