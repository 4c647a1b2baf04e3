/* A server to attach to. It takes one letter at a time from standard input, and answers each with
 * a line. Meanwhile its other threads end it if anything disturbs them.
 *
 *   g  keeps 100 blocks of 1000 bytes, in a list whose head is older than any recording
 *   l  loses 10 blocks of 500 bytes
 *   f  forks a child that allocates 7 blocks and lives until the input is closed
 *   s  installs a seccomp filter that allows everything
 *   ?  waits until every thread has made progress
 *   c  answers with the first bytes of `malloc` and of `free`
 *   x  exits
 */
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))

struct node {
    struct node *next;
    char text[992];
} *oldest;
static void *volatile scratch;
static volatile unsigned long progress[3];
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
        if (order == 's') allow_everything();
        if (order == 'c')
            sprintf(answer, "%lx %lx\n", *(volatile long *)malloc, *(volatile long *)free);
        for (int i = 0; i < 3 && order == '?'; i++)
            for (unsigned long before = progress[i]; progress[i] == before;) usleep(200);
        if (order == 'f') {
            if (fork()) continue;
            in_fork();
            sprintf(answer, "%d\n", getpid());
            write(1, answer, strlen(answer));
            poll(&(struct pollfd){0, 0, 0}, 1, -1);
            _exit(0);
        }
<<<<<<< HEAD
        check(write(1, answer, strlen(answer)) > 0, "write");
=======
        // This looks like the header of a mapped chunk.
        ((size_t *)own_pages(NULL, 1 << 20))[4096 + 1] = 0x30002;
        keep(0, realloc(memalign(64, 300000), 900000));
        keep(0, realloc(memalign(1 << 16, 300000), 900000));
        keep(0, realloc(memalign(4096, 900000), 300000));
    } else if (!strcmp(scene, "lose")) {
        for (int i = 0; i < 10; i++) lose(70000);
        lose(400000);
    } else if (!strcmp(scene, "sbrk")) {
        // The program takes memory of its own from the middle of the main heap.
        own_memory = sbrk(10000);
        own_memory[100] = filled(malloc(6008));
        for (int i = 0; i < 20; i++) keep(0, malloc(50000));
    } else if (!strcmp(scene, "blocked")) {
        // The main heap cannot grow, so its arena goes on in mappings.
        own_pages((void *)(((uintptr_t)sbrk(0) + 8191) & ~4095ul), 4096);
        for (int i = 0; i < 100; i++) keep(0, malloc(50000));
    } else if (!strcmp(scene, "fragments")) {
        static void *volatile blocks[20000];
        for (int i = 0; i < 20000; i++) blocks[i] = filled(malloc(i % 20 ? 1500 : 200));
        for (int i = 0; i < 20000; i++) i % 20 ? free(blocks[i]) : keep(0, blocks[i]);
        for (int i = 0; i < 20000; i++) blocks[i] = NULL;
    } else if (!strcmp(scene, "own")) {
        memset(own_pages(NULL, 16 << 20), 1, 16 << 20);
    } else if (!strcmp(scene, "overflow")) {
        struct session *middle = sessions;
        for (int i = 0; i < 500; i++) middle = middle->next;
        memset((char *)middle + sizeof *middle, 'x', 8);
    } else if (!strcmp(scene, "fork")) {
        // The child prints its pid first.
        if (fork()) _exit(wait(NULL) < 0);
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        printf("%d ", getpid());
    } else {
        exit(2);
    }
}

__attribute__((noinline)) static void report(int is_busy) {
    size_t count = 0, bytes = 0;
    for (int i = 0; i < (THREADS + 1) * SLOTS && !is_busy; i++) {
        void *block = kept[i / SLOTS][i % SLOTS];
        count += block != NULL;
        bytes += malloc_usable_size(block);
    }
    printf("%zu %zu %zu\n", count, bytes, lost_bytes);
    fflush(stdout);
}

int main(int count, char **words) {
    // A buffer from malloc would have stale pointers, which can hide a lost block.
    static char buffers[2][256];
    char line[16];
    int is_busy = 0;
    setvbuf(stdin, buffers[0], _IOFBF, sizeof buffers[0]);
    setvbuf(stdout, buffers[1], _IOFBF, sizeof buffers[1]);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    add_sessions();
    for (int i = 1; i < count; i++) {
        play(words[i]);
        is_busy |= !strcmp(words[i], "busy");
    }
    for (;; add_sessions()) {
        wipe();
        report(is_busy);
        if (!fgets(line, sizeof line, stdin)) _exit(0);
        if (!strcmp(line, "abort\n")) abort();
>>>>>>> snapshot
    }
}
