/* Allocates in ways whose totals are known. argv[1] picks one. It uses no stdio, which would
 * allocate too. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "until.h"

#define KEPT __attribute__((noinline))
#define MIB (1 << 20)

static void *volatile held;
static pthread_barrier_t all_hold;

static KEPT void leak(size_t size) { held = malloc(size); held = NULL; }

static KEPT void churn(long count, size_t size) {
    while (count-- > 0) {
        void *volatile block = malloc(size);
        free(block);
    }
}

static KEPT void hold(void) {
    void *volatile block = malloc(MIB);
    pthread_barrier_wait(&all_hold);
    free(block);
    pthread_barrier_wait(&all_hold);
}

static void *work(void *unused) {
    hold();
    churn(50000, 40);
    for (int count = 0; count < 10; count++) leak(1000);
    return unused;
}

static KEPT void every_call(void) {
    void *block;
    held = calloc(3, 100);
    held = realloc(held, 500);
    held = reallocarray(held, 7, 100);
    free(held);
    if (posix_memalign(&block, 64, 11) == 0) held = block;
    held = aligned_alloc(256, 512);
    held = NULL;
}

static int threads(void) {
    pthread_t all[4];
    every_call();
    pthread_barrier_init(&all_hold, NULL, 4);
    for (int at = 0; at < 4; at++) pthread_create(&all[at], NULL, work, NULL);
    for (int at = 0; at < 4; at++) pthread_join(all[at], NULL);
    return 7;
}

/* Three children in turn each leak a mebibyte, and a fourth runs this program again. */
static int family(char *program) {
    leak(111);
    void *inherited = malloc(5);
    held = inherited;
    for (int at = 0; at < 4; at++) {
        if (fork() == 0) {
            free(inherited);
            leak(at < 3 ? MIB : 999);
            if (at == 3) execl(program, program, "leak", (char *)NULL);
            _exit(0);
        }
        wait(NULL);
    }
    free(inherited);
    return 7;
}

static void handler(int number) { leak(300 + (number != SIGUSR1)); __asm__(""); }

/* Allocates below a signal's handler, a realigned frame, the C library's callbacks and a
 * plug-in. */
static KEPT void realigned(int size) {
    _Alignas(64) volatile char aligned[64];
    volatile char variable[size];
    aligned[0] = variable[0] = 0;
    raise(SIGUSR1);
    held = aligned[0] + variable[0] ? NULL : held;
}

static int odd_frames(int count) {
    signal(SIGUSR1, handler);
    realigned(count * 8);
    void *library = dlopen("libresolv.so.2", RTLD_NOW);
    if (library) dlclose(library);
    errno = 1234;
    churn(300000, 8);
    return errno == 1234 ? 7 : 1;
}

static KEPT void map_and_touch(void) {
    char *region = mmap(NULL, 96 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(region, 96 * MIB, MADV_NOHUGEPAGE);
    for (long at = 0; at < 64 * MIB; at += 4096) region[at] = 1;
    /* The test closes our input once the recorder has read our size. */
    wait_for_closed_input();
    munmap(region, 32 * MIB);
    __asm__("");
}

/* 200 MB in small blocks that are freed, and 100 MB in larger ones that are not. */
static int many(void) {
    churn(2000000, 100);
    for (int count = 0; count < 10000; count++) leak(10000);
    return 7;
}

int main(int argc, char **argv) {
    const char *what = argv[argc - 1];
    if (!strcmp(what, "threads")) return threads();
    if (!strcmp(what, "family")) return family(argv[0]);
    if (!strcmp(what, "odd")) return odd_frames(argc);
    if (!strcmp(what, "many")) return many();
    if (!strcmp(what, "map")) map_and_touch();
    if (!strcmp(what, "slow")) usleep(600000);
    leak(222);
    if (!strcmp(what, "crash")) raise(SIGKILL);
    if (!strcmp(what, "outlive")) {
        /* The recorder is our parent. */
        kill(getppid(), SIGKILL);
        churn(1000000, 8);
        return write(1, "done\n", 5) != 5;
    }
    return 7;
}
