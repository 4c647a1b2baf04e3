// A process whose live blocks are known, and that waits to be looked into.
//
//     running SCENE...
//
// It plays the scenes, and prints how many blocks `kept` has, their usable bytes, and the usable
// bytes that it has lost. For each line of input it adds 1000 sessions, and prints that again. It
// ends with its input, or with a core dump at the line "abort".

#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS 4
#define SLOTS 4000

struct session {
    struct session *next;
    char text[992];
} *sessions;
void *volatile kept[THREADS + 1][SLOTS];
__thread void *volatile of_thread;
void *volatile *volatile own_memory;
static size_t lost_bytes;
static pthread_barrier_t all_done;

// Overwrites all of a block, so that it has no stale pointers.
static void *filled(void *block) { return memset(block, 1, malloc_usable_size(block)); }

static void add_sessions(void) {
    for (int i = 0; i < 1000; i++) {
        struct session *session = filled(malloc(sizeof *session));
        strcpy(session->text, "a secret of the program");
        session->next = sessions;
        sessions = session;
    }
}

// Replaces or frees one of `slots`, in any of the ways that there are.
static void change(void *volatile *slots, unsigned *seed) {
    static const size_t limits[] = {100, 100, 100, 1000, 1000, 5000, 5000, 60000};
    void *volatile *slot = &slots[rand_r(seed) % SLOTS];
    size_t size = 1 + rand_r(seed) % limits[rand_r(seed) % 8];
    int way = rand_r(seed) % 8;
    if (way == 0) {
        *slot = filled(realloc(*slot, size));
        return;
    }
    void *old = *slot;
    *slot = NULL;
    free(old);
    if (way == 1) {
        *slot = filled(memalign(32 << rand_r(seed) % 6, size));
    } else if (way < 6) {
        *slot = filled(way == 2 ? calloc(1, size) : malloc(size));
    }
}

// Leaves chunks in every kind of bin, and in the thread's cache.
static void churn(int row) {
    unsigned seed = row;
    for (int i = 0; i < 10 * SLOTS; i++) change(kept[row], &seed);
    for (int i = 0; i < SLOTS; i++) {
        if (kept[row][i] && malloc_usable_size(kept[row][i]) < 100 && i % 2) {
            free(kept[row][i]);
            kept[row][i] = NULL;
        }
    }
}

static void keep(int row, void *block) {
    int slot = 0;
    while (kept[row][slot]) slot++;
    kept[row][slot] = filled(block);
}

// Overwrites what earlier calls have left on the stack.
__attribute__((noinline)) static void wipe(void) {
    volatile char bytes[16384];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = 0;
}

__attribute__((noinline)) static void lose(size_t size) {
    lost_bytes += malloc_usable_size(filled(malloc(size)));
    // glibc's stale links to the next chunk point into the last word of the block before it.
    keep(0, malloc(size));
}

static void *work(void *row) {
    // One arena outgrows its first heap of 64 MiB.
    for (int i = 0; i < 700 && row == (void *)1; i++) keep(0, malloc(100000));
    churn((intptr_t)row);
    of_thread = filled(malloc(7000));
    pthread_barrier_wait(&all_done);
    for (;;) pause();
    return NULL;
}

static void *stay_busy(void *row) {
    unsigned seed = (intptr_t)row;
    for (;;) {
        void *volatile *slot = &kept[(intptr_t)row][rand_r(&seed) % SLOTS];
        free(*slot);
        *slot = malloc(rand_r(&seed) % (rand_r(&seed) % 2 ? 120 : 3000));
    }
    return NULL;
}

static void start(void *(*function)(void *)) {
    pthread_t thread;
    for (intptr_t row = 1; row <= THREADS; row++) pthread_create(&thread, NULL, function, (void *)row);
}

static void *own_pages(void *address, size_t bytes) {
    return mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void play(const char *scene) {
    if (!strcmp(scene, "churn")) {
        churn(0);
    } else if (!strcmp(scene, "threads")) {
        pthread_barrier_init(&all_done, NULL, THREADS + 1);
        start(work);
        pthread_barrier_wait(&all_done);
    } else if (!strcmp(scene, "busy")) {
        start(stay_busy);
    } else if (!strcmp(scene, "mapped")) {
        // The kernel joins these mappings, and the program's own among them.
        mallopt(M_MMAP_THRESHOLD, 128 << 10);
        for (size_t alignment = 16; alignment <= 1 << 21; alignment *= 2) {
            keep(0, memalign(alignment, 200000));
            memset(own_pages(NULL, 8192), 1, 8192);
        }
        // This looks like the header of a mapped chunk.
        ((size_t *)own_pages(NULL, 1 << 20))[4096 + 1] = 0x30002;
        keep(0, realloc(memalign(64, 300000), 900000));
        keep(0, realloc(memalign(1 << 16, 300000), 900000));
        keep(0, realloc(memalign(4096, 900000), 300000));
    } else if (!strcmp(scene, "lookalike")) {
        // As in a JVM: data that looks like the header of a mapped chunk, and a true one of that
        // size between mappings that the kernel keeps apart from it.
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, access = PROT_READ | PROT_WRITE;
        size_t *above = mmap(NULL, 1 << 20, access, flags, -1, 0);
        char *block = malloc(900000);
        mmap(NULL, 1 << 20, access, flags, -1, 0);
        above[4096 + 1] = ((size_t *)block)[-1];
        keep(0, block);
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
    }
}
