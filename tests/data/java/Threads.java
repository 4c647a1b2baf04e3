import java.nio.file.Path;
import java.util.concurrent.CountDownLatch;
import jdk.jfr.Recording;

/** Allocates 300 MB before a recording on each of three threads, one of them a carrier, and 80 MB during it. */
public class Threads {
    static volatile Object kept;

    static void allocate(int megabytes) {
        for (int i = 0; i < megabytes * 100; i++) {
            kept = new byte[10_000];
        }
    }

    static void before() { allocate(300); }
    static void onOldThread() { allocate(20); }
    static void onNewThread() { allocate(20); }
    static void onVirtualThread() { allocate(5); }

    public static void main(String[] args) throws Exception {
        CountDownLatch ready = new CountDownLatch(1), started = new CountDownLatch(1);
        Thread old = Thread.ofPlatform().name("old").start(() -> {
            before();
            ready.countDown();
            try { started.await(); } catch (InterruptedException e) { return; }
            onOldThread();
        });
        before();
        Thread.startVirtualThread(Threads::before).join();
        ready.await();
        try (Recording recording = new Recording()) {
            recording.enable("jdk.ObjectAllocationSample").with("throttle", "off");
            recording.start();
            started.countDown();
            old.join();
            onOldThread();
            Thread.ofPlatform().name("new").start(Threads::onNewThread).join();
            for (int i = 0; i < 4; i++) {
                Thread.startVirtualThread(Threads::onVirtualThread).join();
            }
            recording.stop();
            recording.dump(Path.of("threads.jfr"));
        }
    }
}
