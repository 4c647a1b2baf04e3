/* Scenes whose use of time is known. The first argument picks one. Each scene that ends prints the
 * microseconds of user and of kernel time that the kernel has counted for it and its children. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "until.h"

#define FUNCTION __attribute__((noinline, noclone)) static

static pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, audit = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_barrier_t both;
static volatile long sink;

static long cpu_milliseconds(void) { return clock() / 1000; }

#define spin(rounds) \
    for (long round = 0; round < (rounds); round++) sink += round

static pthread_t start(void *(*function)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL);
    return thread;
}

FUNCTION void compute(void) { spin(10000); }

FUNCTION void read_entropy(int file) {
    static char buffer[1 << 16];
    sink += read(file, buffer, sizeof buffer);
}

/* Nearly all of its CPU time is in one system call. */
static void kernel(void) {
    int file = open("/dev/urandom", O_RDONLY);
    while (cpu_milliseconds() < 600) {
        read_entropy(file);
        compute();
    }
}

/* Its CPU time is in 200 children, each of which lives too briefly to be polled. */
static void children(void) {
    for (int count = 0; count < 200; count++) {
        if (fork() == 0) {
            while (cpu_milliseconds() < 2) compute();
            _exit(0);
        }
        wait(NULL);
    }
}

static void *work_and_exec(void *program) {
    while (cpu_milliseconds() < 400) compute();
    execl(program, program, "kernel", NULL);
    return NULL;
}

/* A thread other than the first calls `exec`. */
static void hand_over(char *program) {
    pthread_t thread;
    pthread_create(&thread, NULL, work_and_exec, program);
    pause();
}

/* The kernel throws away the counters of its children. */
static void unwaited(void) {
    signal(SIGCHLD, SIG_IGN);
    for (int count = 0; count < 80; count++) {
        if (fork() == 0) {
            while (cpu_milliseconds() < 8) compute();
            _exit(0);
        }
        wait(NULL);
    }
}

FUNCTION void fetch_remote(void) { sink += usleep(20000); }

FUNCTION void *look_up(void *unused) {
    for (int count = 0; count < 15; count++) {
        pthread_mutex_lock(&accounts);
        fetch_remote();
        pthread_mutex_unlock(&accounts);
        spin(200000);
    }
    return unused;
}

/* Three threads take turns to sleep while they hold a lock. */
static void waits(void) {
    pthread_t threads[] = {start(look_up), start(look_up), start(look_up)};
    for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);
}

FUNCTION void nap(void) { sink += usleep(100); }

/* Each of its waits is too short to be caught for certain. */
static void naps(void) {
    for (int count = 0; count < 4000; count++) nap();
}

FUNCTION void wait_for_event(int milliseconds) { sink += poll(NULL, 0, milliseconds); }
FUNCTION void await_client(void) { wait_for_event(30), sink++; }
FUNCTION void await_replica(void) { wait_for_event(10), sink++; }

/* One call waits for two purposes. */
FUNCTION void purposes(void) {
    for (int count = 0; count < 10; count++) await_client(), await_replica();
}

static int has_work;

FUNCTION void *idle_worker(void *unused) {
    syscall(SYS_futex, &has_work, FUTEX_WAIT_PRIVATE, 0, NULL, NULL, 0);
    return unused;
}

/* A worker is parked on a futex that is no mutex. */
static void pool(void) {
    start(idle_worker);
    usleep(400000);
}

#define LEAF(name) FUNCTION void name(void) { spin(100000); }
LEAF(lex) LEAF(match) LEAF(reduce) LEAF(render)
FUNCTION void parse(void) { lex(), match(), reduce(), sink++; }

/* Three quarters of its time are in the callees of `parse`, and none stands out. */
static void phases(void) {
    while (cpu_milliseconds() < 600) parse(), render();
}

FUNCTION void *transfer(void *unused) {
    pthread_mutex_lock(&accounts);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(&audit);
    return unused;
}

FUNCTION void *report(void *unused) {
    pthread_mutex_lock(&audit);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(&accounts);
    return unused;
}

FUNCTION void *report_patiently(void *unused) {
    pthread_mutex_lock(&audit);
    pthread_barrier_wait(&both);
    pthread_mutex_timedlock(&accounts, &(struct timespec){time(NULL) + 3600, 0});
    return unused;
}

FUNCTION void *read_table(void *unused) {
    pthread_rwlock_rdlock(&table);
    return unused;
}

/* Holds a lock while it waits for the end of a thread that wants it. */
FUNCTION void *rebuild_table(void *unused) {
    pthread_rwlock_wrlock(&table);
    pthread_join(start(read_table), NULL);
    return unused;
}

FUNCTION void *relock(void *unused) {
    for (;;) pthread_mutex_lock(&accounts);
    return unused;
}

/* A thread waits for a mutex that it holds, until another unlocks that. */
static void parked(void) {
    start(relock);
    sleep(1);
    pthread_mutex_unlock(&accounts);
    usleep(900000);
}

int main(int argc, char **argv) {
    const char *scene = argc > 1 ? argv[1] : "";
    pthread_barrier_init(&both, NULL, 2);
    if (!strcmp(scene, "kernel")) kernel();
    if (!strcmp(scene, "children")) children();
    if (!strcmp(scene, "exec")) hand_over(argv[0]);
    if (!strcmp(scene, "unwaited")) unwaited();
    if (!strcmp(scene, "parked")) parked();
    if (!strcmp(scene, "relock")) start(relock), sleep(2);
    if (!strcmp(scene, "secret")) prctl(PR_SET_DUMPABLE, 0), purposes();
    if (!strcmp(scene, "waits")) waits();
    if (!strcmp(scene, "naps")) naps();
    if (!strcmp(scene, "purposes")) purposes();
    if (!strcmp(scene, "pool")) pool();
    if (!strcmp(scene, "phases")) phases();
    if (!strcmp(scene, "deadlock")) start(transfer), start(report), wait_for_closed_input();
    if (!strcmp(scene, "timeout")) start(transfer), start(report_patiently), wait_for_closed_input();
    if (!strcmp(scene, "join")) start(rebuild_table), wait_for_closed_input();
    struct rusage own, reaped;
    getrusage(RUSAGE_SELF, &own);
    getrusage(RUSAGE_CHILDREN, &reaped);
#define MICROSECONDS(part) \
    ((own.part.tv_sec + reaped.part.tv_sec) * 1000000 + own.part.tv_usec + reaped.part.tv_usec)
    printf("%ld %ld\n", MICROSECONDS(ru_utime), MICROSECONDS(ru_stime));
    return 0;
}
