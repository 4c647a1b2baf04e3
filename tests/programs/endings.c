/* Ends in ways that a scan for pointers could disturb or misjudge. The first argument names a scene.
   Each keeps a block of 1000 bytes from `kept` alive, and loses one of 2000 from `lost`. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define CASE __attribute__((noinline, noclone)) static

static void *volatile sink, *volatile list, *volatile *volatile table;

CASE void scrub(void) {
    volatile char dead[16384];
    for (size_t i = 0; i < sizeof dead; i++) dead[i] = 0;
}

CASE void *kept(void) {
    sink = calloc(1, 1000);
    void *block = sink;
    sink = 0;
    return block;
}

CASE void lost(void *volatile *place) { *place = calloc(1, 2000); }

/* Enough to count as a large heap, and for another process to see the scan under way. */
CASE void grow(void) {
    table = calloc(1, 4096);
    for (int i = 0; i < 200000; i++) {
        void **node = calloc(1, 500);
        *node = list;
        list = node;
    }
}

static int stopped[2];

/* Starts a child that waits until we are stopped for the scan. It then sends us `number`, which may
   be 0, and writes to `stopped`. */
static void when_stopped(int number) {
    char path[64], text[512] = "";
    pid_t parent = getpid();
    snprintf(path, sizeof path, "/proc/%d/stat", parent);
    int file = open(path, O_RDONLY);
    if (pipe(stopped) != 0 || fork() != 0) return;
    while (getppid() == parent && pread(file, text, sizeof text - 1, 0) > 0) {
        if (strstr(text, ") t ")) _exit(kill(parent, number) != 0 || write(stopped[1], "", 1) != 1);
        usleep(500);
    }
    _exit(0);
}

static void *exit_once_stopped(void *unused) {
    char byte;
    if (read(stopped[0], &byte, 1) == 1) exit(7);
    return unused;
}

static void *return_block(void *unused) { return unused ? unused : kept(); }

static void *lose_argument(void *argument) {
    void *volatile copy = argument;
    (void)copy;
    return 0;
}

static void leave(int unused) { _exit(5); }

/* Holds a block in a frame that is below `stack`, and ends while it runs on that. */
CASE void end_above(char *stack, size_t size, int by_signal) {
    void *volatile block = kept();
    scrub();
    if (by_signal) {
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = size}, 0);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = leave, .sa_flags = SA_ONSTACK}, 0);
        raise(SIGUSR1);
    }
    static ucontext_t own, other;
    getcontext(&other);
    other.uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
    makecontext(&other, (void (*)(void))leave, 1, 0);
    swapcontext(&own, &other);
    (void)block;
}

static void wait_until_alone(void) {
    /* Only a process without other threads may do this. */
    while (unshare(CLONE_THREAD) != 0) usleep(1000);
}

int main(int count, char **words) {
    const char *scene = count > 1 ? words[1] : "";
#define IS(name) (strcmp(scene, name) == 0)
    static void *volatile global;
    pthread_t thread;
    if (IS("alarm") || IS("second-exit")) when_stopped(IS("alarm") ? SIGALRM : 0);
    if (IS("large-fork")) {
        grow();
        if (fork() != 0) return wait(0) > 0 ? 5 : 1;
    }
    if (IS("detached")) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setguardsize(&attributes, 0);
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
        lost(&sink);
        pthread_create(&thread, &attributes, lose_argument, sink);
        wait_until_alone();
    } else {
        lost(&sink);
    }
    sink = 0;
    scrub();

    if (IS("coroutine") || IS("signal-stack")) {
        char stack[65536];
        memset(stack, 0, sizeof stack);
        end_above(stack, sizeof stack, IS("signal-stack"));
    } else if (IS("unjoined")) {
        pthread_create(&thread, 0, return_block, 0);
        wait_until_alone();
    } else if (IS("shared-file")) {
        int file = memfd_create("blocks", 0);
        if (ftruncate(file, 4096) != 0) return 1;
        void *volatile *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        *page = kept();
        madvise((void *)page, 4096, MADV_DONTNEED);
    } else if (IS("break")) {
        void *volatile *end = sbrk(0);
        if (brk((char *)end + 4096) != 0) return 1;
        *end = kept();
    } else if (IS("large-fork")) {
        table[100] = kept();
    } else {
        global = kept();
    }
    scrub();

    if (IS("alarm") || IS("second-exit")) grow();
    if (IS("second-exit")) pthread_create(&thread, 0, exit_once_stopped, 0);
    if (IS("locale") && !setlocale(LC_COLLATE, "C.UTF-8")) return 1;
    if (IS("daemon") && daemon(1, 1) == 0) _exit(0);
    (void)global;
    return 5;
}
