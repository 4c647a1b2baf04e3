/* Programs whose resident memory and churn are known. The argument names a scene. */
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "until.h"

#define MIB (1 << 20)
#define KEEP __attribute__((noipa))

static char *volatile blocks[40000];
char table[3 * MIB];

static void *filled(void *block, size_t size) { return memset(block, 1, size); }

KEEP void *scratch(void) { return filled(malloc(500), 500); }
KEEP void *session(void) { return filled(malloc(500), 500); }
KEEP void *result(void) { return filled(malloc(2000), 2000); }

/* 5,000 sessions of 500 bytes, one in each page of 20 MB. */
static void holes(void) {
    for (int i = 0; i < 40000; i++) blocks[i] = i % 8 == 7 ? session() : scratch();
    for (int i = 0; i < 40000; i++)
        if (i % 8 != 7) free(blocks[i]);
}

/* 4 MiB each of own mappings, shared memory, mappings that no hook sees and a mapped chunk, and 3 of
 * variables. A block of 64 MiB is not touched. */
static void kinds(void) {
    int access = PROT_READ | PROT_WRITE, size = 4 * MIB;
    filled(mmap(0, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size);
    filled(mmap(0, size, access, MAP_SHARED | MAP_ANONYMOUS, -1, 0), size);
    filled((void *)syscall(SYS_mmap, 0, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size);
    blocks[0] = filled(malloc(size), size);
    blocks[1] = malloc(64 * MIB);
    filled(table, sizeof table);
}

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all;

/* Uses 10 MiB and 1 MiB of stack. With `keeps`, it leaves a block above what it frees. */
static void *take_turn(void *keeps) {
    char deep[MIB];
    __asm__ volatile("" : : "r"(filled(deep, sizeof deep)) : "memory");
    pthread_mutex_lock(&turn);
    int count = keeps ? 2560 : 1;
    for (int i = 0; i < count; i++) blocks[i] = filled(malloc(10 * MIB / count), 10 * MIB / count);
    if (keeps) blocks[39999] = result();
    for (int i = 0; i < count; i++) free(blocks[i]);
    pthread_mutex_unlock(&turn);
    pthread_barrier_wait(&all);
    for (;;) pause();
}

static void arenas(long keeps) {
    /* After this, glibc takes blocks of 10 MiB from its arenas, and does not trim them away. */
    if (!keeps) free(blocks[0] = malloc(11 * MIB));
    pthread_t thread;
    pthread_barrier_init(&all, 0, 5);
    for (int i = 0; i < 4; i++) pthread_create(&thread, 0, take_turn, (void *)keeps);
    pthread_barrier_wait(&all);
}

static long anonymous_bytes(void) {
    char line[256];
    long kibibytes = 0;
    FILE *sizes = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, sizes)) sscanf(line, "Anonymous: %ld", &kibibytes);
    fclose(sizes);
    return kibibytes << 10;
}

/* Six forks share 20 MiB with their parent, and have 6 MiB of their own. Half make no call
 * to the allocator. */
static void forks(void) {
    blocks[0] = filled(malloc(20 * MIB), 20 * MIB);
    for (int i = 0; i < 6; i++) {
        if (fork()) continue;
        if (i % 2) blocks[1] = filled(malloc(2 * MIB), 2 * MIB);
        wait_for_closed_input();
        exit(0);
    }
    while (wait(0) > 0) {}
}

KEEP void *append(void *block, size_t size) { return realloc(block, size); }
KEEP void *move(void *block, size_t size) { return realloc(block, size); }
KEEP void *remap(void *block, size_t size) { return realloc(block, size); }
KEEP void *brief(void) { return malloc(40); }
KEEP void *queued(void) { return malloc(70); }

/* `append` grows in place. `move` copies 1,000 bytes, then 2,000, and so on up to 99,000. The kernel
 * moves the pages of `remap`. Each of 20 `queued` blocks lives for at least 20 ms. */
static void churn(void) {
    void *block = 0;
    for (int i = 1; i <= 1000; i++) block = append(block, 16 * i);
    block = 0;
    for (int i = 1; i <= 100; i++) {
        block = move(block, 1000 * i);
        blocks[i] = malloc(1000 * i + 64);
    }
    block = 0;
    for (int i = 1; i <= 8; i++) block = remap(block, i * MIB);
    for (int i = 0; i < 20000; i++) {
        void *first = brief(), *second = brief();
        free(first);
        free(second);
    }
    for (int i = 0; i < 30; i++) {
        void *newest = queued();
        if (i >= 10) free(blocks[200 + i - 10]);
        blocks[200 + i] = newest;
        usleep(2100);
    }
}

/* A child holds 10 MB and exits. Then the heap holds 2.5 MB of sessions for a while, and then twice that. */
static void phases(void) {
    if (!fork()) exit(!(blocks[0] = malloc(10000000)));
    wait(0);
    holes();
    for (int i = 0; i < 100; i++) {
        if (i == 50)
            for (int j = 0; j < 5000; j++) blocks[8 * j] = session();
        free(brief());
        usleep(10000);
    }
}

/* Holds a block for over a millisecond, each time straight after a burst of calls. */
KEEP void hold(void) {
    void *block = malloc(1000);
    usleep(1100);
    free(block);
}

static void bursts(void) {
    for (int round = 0; round < 30; round++) {
        for (int call = 0; call < 100003; call++) free(malloc(16));
        hold();
    }
}

int main(int count, char **words) {
    const char *scene = count > 1 ? words[1] : "";
    if (!strcmp(scene, "holes")) holes();
    if (!strcmp(scene, "kinds")) kinds();
    if (!strcmp(scene, "forks")) forks();
    if (!strcmp(scene, "churn")) churn();
    if (!strcmp(scene, "bursts")) bursts();
    if (!strcmp(scene, "phases")) phases();
    if (!strcmp(scene, "aligned")) remap(aligned_alloc(4096, 400000), 8 * MIB);
    if (!strcmp(scene, "orphan")) {
        /* A fork shares 20 MiB with its parent, and outlives it a little. */
        blocks[0] = filled(malloc(20 * MIB), 20 * MIB);
        usleep(50000);
        int is_child = !fork();
        blocks[1] = malloc(1);
        usleep(is_child ? 150000 : 100000);
    }
    if (!strcmp(scene, "arenas") || !strcmp(scene, "tops")) {
        arenas(*scene == 'a');
        wait_for_closed_input();
        long before = anonymous_bytes();
        malloc_trim(0);
        printf("%ld %ld\n", before, anonymous_bytes());
    }
}
