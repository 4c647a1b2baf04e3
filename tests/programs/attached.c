/* A server to attach to. It takes one letter at a time from standard input, and answers each with
 * a line. Meanwhile its other threads end it if anything disturbs them.
 *
 *   g  keeps 100 blocks of 1000 bytes, in a list whose head is older than any recording
 *   l  loses 10 blocks of 500 bytes
 *   f  forks a child that allocates 7 blocks and lives until the input is closed
 *   e  forks a child that allocates 7 blocks and exits
 *   t  forks a child that allocates 7 blocks and runs `true`
 *   q  has the other threads stop allocating
 *   s  installs a seccomp filter that allows everything
 *   b  starts a thread that blocks in a long `write`
 *   m  maps 3 GiB below the libraries, and fills every hole among them
 *   r  maps some of its own code a second time, as V8 does, and allocates through that from now on
 *   ?  waits until every thread has made progress
 *   c  answers with the first bytes of `malloc` and of `free`
 *   x  exits
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))

struct node {
    struct node *next;
    char text[992];
} *oldest;
static void *volatile scratch;
static volatile unsigned long progress[3];
static volatile int is_resting;
static int quiet[2];

static void check(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "%s\n", what);
    abort();
}

APART static void grow(void) {
    for (int i = 0; i < 100; i++) {
        struct node *node = calloc(1, sizeof *node);
        node->next = oldest->next;
        oldest->next = node;
    }
}

APART static void lose(void) {
    for (int i = 0; i < 10; i++) scratch = memset(malloc(500), 0, 500);
    scratch = 0;
}

APART static void in_fork(void) {
    for (int i = 0; i < 7; i++) scratch = malloc(300);
}

APART static void *churn(void *unused) {
    for (unsigned long round = 0;; progress[0] = ++round) {
        size_t size = 16 + round % 7 * 400;
        char *volatile block = memset(malloc(size), (char)round, size);
        block = realloc(block, 2 * size);
        check(block[size - 1] == (char)round, "a block changed");
        free(block);
        if (round % 64 == 0) usleep(50);
        for (; is_resting; progress[0]++) usleep(1000);
    }
    return unused;
}

/* Its state is all in registers. */
static void *compute(void *unused) {
    for (unsigned long round = 0;; progress[1] = ++round) {
        double sum = 0;
        unsigned long whole = 0;
        for (int i = 0; i < 100000; i++) {
            sum += i, whole += i;
            __asm__ volatile("" : "+x"(sum), "+r"(whole));
        }
        check(sum == whole && whole == 4999950000, "a register changed");
        usleep(200);
    }
    return unused;
}

static void *sleeper(void *unused) {
    for (;; progress[2]++) {
        check(!nanosleep(&(struct timespec){0, 1000000}, 0), "a sleep was interrupted");
        check(!poll(&(struct pollfd){quiet[0], POLLIN, 0}, 1, 1), "a poll was interrupted");
    }
    return unused;
}

static void *block_in_write(void *unused) {
    static char bytes[1 << 20];
    int full[2];
    check(!pipe(full) && write(full[1], bytes, sizeof bytes) == sizeof bytes, "a write was cut short");
    return unused;
}

static void crowd(void) {
    char *low = mmap(0, 3L << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    while ((char *)mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) > low) {}
}

APART static void *relay(void *(*allocate)(size_t)) {
    void *volatile block = allocate(10);
    return block;
}

static void *(*volatile relayed)(void *(*)(size_t));

static void map_code_again(void) {
    extern char __executable_start;
    long offset = (char *)relay - &__executable_start;
    char *room = (char *)mmap(0, 1 << 24, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + (1 << 23);
    int file = open("/proc/self/exe", O_RDONLY), flags = MAP_PRIVATE | MAP_FIXED;
    mmap(room, offset % 4096 + 64, PROT_READ | PROT_EXEC, flags, file, offset - offset % 4096);
    relayed = (void *)(room + offset % 4096);
}

static void allow_everything(void) {
    struct { unsigned short code; unsigned char yes, no; unsigned value; } allow = {6, 0, 0, 0x7fff0000};
    struct { unsigned short count; void *filter; } program = {1, &allow};
    check(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, 2, &program), "seccomp");
}

int main(void) {
    void *(*jobs[])(void *) = {churn, compute, sleeper};
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR1);
    sigprocmask(SIG_SETMASK, &mask, 0);
    check(!pipe(quiet), "pipe");
    oldest = calloc(1, sizeof *oldest);
    grow();
    for (int i = 0; i < 3; i++) pthread_create(&(pthread_t){0}, 0, jobs[i], 0);
    for (char order;;) {
        char answer[64] = "ok\n";
        ssize_t count = read(0, &order, 1);
        check(count >= 0, "a read was interrupted");
        sigprocmask(SIG_SETMASK, 0, &mask);
        check(sigismember(&mask, SIGUSR1) && !sigismember(&mask, SIGTERM), "the mask changed");
        if (count == 0 || order == 'x') return 0;
        if (order == 'g') grow();
        if (order == 'l') lose();
        if (order == 'q') is_resting = 1;
        if (order == 'm') crowd();
        if (order == 'b') pthread_create(&(pthread_t){0}, 0, block_in_write, 0);
        if (order == 'r') map_code_again();
        if (relayed) free(relayed(malloc));
        if (order == 's') allow_everything();
        if (order == 'c')
            sprintf(answer, "%lx %lx\n", *(volatile long *)malloc, *(volatile long *)free);
        for (int i = 0; i < 3 && order == '?'; i++)
            for (unsigned long before = progress[i]; progress[i] == before;) usleep(200);
        if (order == 'e' && !fork()) in_fork(), _exit(0);
        if (order == 't' && !fork()) in_fork(), execl("/bin/true", "true", (char *)0), abort();
        if (order == 'e' || order == 't') wait(0);
        if (order == 'f') {
            if (fork()) continue;
            in_fork();
            sprintf(answer, "%d\n", getpid());
            write(1, answer, strlen(answer));
            poll(&(struct pollfd){0, 0, 0}, 1, -1);
            _exit(0);
        }
        check(write(1, answer, strlen(answer)) > 0, "write");
    }
}
