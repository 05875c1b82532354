package android.app.job;

import android.content.Context;

public abstract class JobService extends Context {
    public abstract boolean onStartJob(JobParameters parameters);

    public abstract boolean onStopJob(JobParameters parameters);

    public final void jobFinished(JobParameters parameters, boolean wantsReschedule) {
        int id = parameters.getJobId();
        if (JobScheduler.running.get(id) == this && !wantsReschedule) {
            JobScheduler.jobs.remove(id);
        }
        JobScheduler.running.remove(id, this);
    }
}
