import java.util.concurrent.locks.LockSupport;

/** Computes, allocates, contends for a monitor and parks, for as many rounds as its argument says. */
public class Work {
    static final Object LOCK = new Object();
    static volatile Object kept;
    static volatile double sum;

    static void compute(long milliseconds) {
        long end = System.nanoTime() + milliseconds * 1_000_000;
        while (System.nanoTime() < end) {
            for (int i = 0; i < 99_999; i++) {
                sum += i;
            }
        }
    }

    static void allocate() {
        for (int i = 0; i < 3000; i++) {
            kept = new byte[20_000];
        }
    }

    static void contend() {
        synchronized (LOCK) {
            compute(60);
        }
    }

    public static void main(String[] args) throws InterruptedException {
        for (int round = Integer.parseInt(args[0]); round > 0; round--) {
            Thread other = new Thread(Work::contend, "other");
            other.start();
            contend();
            other.join();
            allocate();
            LockSupport.parkNanos(40_000_000);
        }
    }
}
