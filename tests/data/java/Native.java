import one.profiler.AsyncProfiler;

/** Sleeps for a second, and then runs native.c, under async-profiler. */
public class Native {
    static native void work();

    public static void main(String[] args) throws Exception {
        System.loadLibrary("native");
        AsyncProfiler profiler = AsyncProfiler.getInstance();
        // The filter keeps wall-clock samples to this thread, and jfropts leaves out all facts about the machine.
        profiler.execute("start,wall=10ms,filter,nativemem,nativelock=0,jfropts=0x1f,file=native.jfr");
        profiler.addThread(Thread.currentThread());
        Thread.sleep(1000);
        work();
        profiler.stop();
    }
}
