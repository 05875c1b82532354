package android.app.job;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** As on Android, a job stays listed while it runs, and scheduling or cancelling its id stops it. */
public class JobScheduler {
    public static final Map<Integer, JobInfo> jobs = new ConcurrentHashMap<>();
    public static final Map<Integer, JobService> running = new ConcurrentHashMap<>();

    /** Starts a job in a new instance of its service. */
    public static void start(JobInfo job) throws ReflectiveOperationException {
        JobService service = (JobService) job.service.component.getConstructor().newInstance();
        running.put(job.id, service);
        if (!service.onStartJob(new JobParameters(job.id))) {
            service.jobFinished(new JobParameters(job.id), false);
        }
    }

    /** Stops a job as when its conditions lapse. It is dropped unless it asks to run again. */
    public static void stop(int id) {
        JobService service = running.remove(id);
        if (service != null && !service.onStopJob(new JobParameters(id))) {
            jobs.remove(id);
        }
    }

    public int schedule(JobInfo job) {
        stop(job.id);
        jobs.put(job.id, job);
        return 1;
    }

    public void cancel(int id) {
        stop(id);
        jobs.remove(id);
    }

    public List<JobInfo> getAllPendingJobs() {
        return new ArrayList<>(jobs.values());
    }
}
