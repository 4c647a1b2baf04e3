/* Children whose pids are hard to tell from the ids that they have for themselves. argv[1] picks
 * which. In each way `churn` allocates 1,000 times. If argv[2] is "namespace", they run in a new
 * pid namespace, while a process outside it takes a pid before each fork, as on a busy machine. If
 * it is "undumpable", reading their memory takes CAP_SYS_PTRACE. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))

static void *volatile held;
static int outsider = -1;

KEPT void churn(long count) {
    while (count-- > 0) free(held = malloc(100));
}

KEPT void hold(void) { held = malloc(1000); }

/* The pause is long enough for a recorder to close the log of a process that it takes to have
 * ended. Adds a line with its pid to the file `pids`. */
static void work_and_end(void) {
    churn(500);
    usleep(100000);
    churn(500);
    /* /proc gives the pid that the recorder has for us. */
    char pid[16] = "";
    ssize_t length = readlink("/proc/self", pid, sizeof pid - 1);
    pid[length] = '\n';
    _exit(write(open("pids", O_WRONLY | O_APPEND | O_CREAT, 0600), pid, length + 1) < 0);
}

static void let_outsider_fork(void) {
    char byte = 0;
    if (outsider >= 0 && (write(outsider, &byte, 1) != 1 || read(outsider, &byte, 1) != 1)) exit(1);
}

static pid_t next_fork(void) { return let_outsider_fork(), fork(); }

/* The C library does not learn of it, so the child goes on with its parent's thread id. */
static pid_t next_raw_fork(void) { return let_outsider_fork(), syscall(SYS_fork); }

static void wait_for_all(void) {
    while (wait(NULL) > 0) {}
}

/* Returns in the first process of a new pid namespace. */
static void enter_namespace(void) {
    int ends[2];
    char byte;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    if (fork() == 0) {
        close(ends[0]);
        while (read(ends[1], &byte, 1) == 1) {
            if (fork() == 0) _exit(0);
            wait(NULL);
            if (write(ends[1], &byte, 1) != 1) break;
        }
        _exit(0);
    }
    outsider = ends[0];
    if (unshare(CLONE_NEWPID)) exit(1);
    if (next_fork() == 0) return;
    close(outsider);
    wait_for_all();
    exit(0);
}

static void hold_and_exec(const char *program, const char *how) {
    hold();
    execl(program, program, how, (char *)NULL);
}

static void *allocate_once(void *unused) { return hold(), unused; }

static void run_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, allocate_once, NULL);
    pthread_join(thread, NULL);
}

/* It never allocates, and ends while its siblings work. */
static void start_idle_child(void) {
    if (next_fork() == 0) usleep(50000), _exit(0);
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    if (!strcmp(how, "work")) work_and_end();
    if (!strcmp(how, "nothing")) return 0;
    if (argc > 2 && !strcmp(argv[2], "namespace")) enter_namespace();
    if (argc > 2 && !strcmp(argv[2], "undumpable")) prctl(PR_SET_DUMPABLE, 0);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    hold();
    if (!strcmp(how, "plain") && next_fork() == 0) work_and_end();
    for (int count = 0; !strcmp(how, "short") && count < 20; count++) {
        if (next_fork() == 0) churn(50), _exit(0);
        wait_for_all();
    }
    for (int count = 0; !strcmp(how, "raw-short") && count < 20; count++) {
        if (next_raw_fork() == 0) churn(50), _exit(0);
        wait_for_all();
    }
    for (int count = 0; !strcmp(how, "exec") && count < 20; count++) {
        if (next_fork() == 0) hold_and_exec(argv[0], count < 19 ? "nothing" : "work");
        wait_for_all();
    }
    if (!strcmp(how, "raw-exec") && next_raw_fork() == 0) hold_and_exec(argv[0], "work");
    if (!strcmp(how, "orphan-exec") && next_fork() == 0) {
        hold();
        if (next_fork() == 0) usleep(50000), hold_and_exec(argv[0], "work");
        _exit(0);
    }
    if (!strcmp(how, "thread")) {
        /* The next thread reuses this one's stack, so starting it allocates nothing. */
        run_thread();
        if (next_fork() == 0) run_thread(), work_and_end();
    }
    if (!strcmp(how, "raw")) {
        start_idle_child();
        if (next_raw_fork() == 0) usleep(10000), work_and_end();
        start_idle_child();
    }
    for (int round = 0; !strcmp(how, "idle") && round < 20; round++) {
        for (int count = 0; count < 40; count++) {
            if (next_fork() == 0) usleep(25000 + count * 700), _exit(0);
        }
        wait_for_all();
        if (round == 19 && next_fork() == 0) work_and_end();
    }
    if (!strcmp(how, "raw-grandchild") && next_fork() == 0) {
        if (next_raw_fork() == 0) work_and_end();
        usleep(50000);
        _exit(0);
    }
    if (!strcmp(how, "raw-orphan") && next_fork() == 0) {
        hold();
        if (next_raw_fork() == 0) usleep(50000), work_and_end();
        _exit(0);
    }
    wait_for_all();
    puts("done");
    return 0;
}
