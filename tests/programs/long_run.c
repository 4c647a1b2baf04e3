/* Makes more events than a small recording has room for. `long_run MODE COUNT` always makes the same
   calls to the allocator. With `-` after that, it then waits for the end of its standard input. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define NO_TAIL_CALL __asm__ volatile("")

static void *volatile first, *volatile passing, *volatile *volatile table;
static unsigned state = 1;

static unsigned below(unsigned limit) {
    state = state * 1664525 + 1013904223;
    return (state >> 8) % limit;
}

KEPT void at_start(void) { first = malloc(7000000); NO_TAIL_CALL; }
KEPT void remember(int index, size_t size) { table[index] = malloc(size); NO_TAIL_CALL; }
KEPT void lose(void) { *(volatile char *)malloc(24) = 1; }

KEPT void churn(int count) {
    while (count--) {
        void *volatile block = malloc(16 + below(400));
        free(block);
    }
}

KEPT void spike(void) {
    void *volatile blocks[100];
    for (int i = 0; i < 100; i++) blocks[i] = malloc(100000);
    for (int i = 0; i < 100; i++) free(blocks[i]);
}

KEPT void stretch(void) {
    void *volatile block = malloc(100), *volatile in_the_way = malloc(100);
    block = realloc(block, 5000);
    free(in_the_way);
    free(block);
}

KEPT void map(void) { munmap(mmap(0, 1 << 16, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1 << 16); NO_TAIL_CALL; }

/* Grows steadily, with its peak a quarter of the way through. */
static void steady(int count) {
    at_start();
    for (int i = 0; i < count; i++) {
        remember(i, 500);
        churn(1000);
        stretch();
        if (i % 10 == 0) lose(), map();
        if (i == count / 4) spike();
    }
}

/* Frees two in three of the table's blocks, long after they were allocated. */
static void free_most(int count) {
    churn(1000000);
    for (int i = 0; i < count; i++)
        if (i % 3) free(table[i]), table[i] = 0;
}

KEPT void right(int path, int depth, int index);
KEPT void left(int path, int depth, int index) {
    if (depth) (path & 1 ? right : left)(path >> 1, depth - 1, index);
    else remember(index, 10 + index % 7);
    NO_TAIL_CALL;
}
KEPT void right(int path, int depth, int index) {
    if (depth) (path & 1 ? right : left)(path >> 1, depth - 1, index);
    else remember(index, 20 + index % 5);
    NO_TAIL_CALL;
}

/* It is renamed after its allocation, and another thread frees the block. */
KEPT void *request(void *index) {
    char name[16];
    remember((long)index, 100 + (long)index % 50);
    snprintf(name, sizeof name, "request-%d", (int)(long)index % 100000);
    pthread_setname_np(pthread_self(), name);
    return 0;
}

KEPT void in_child(int index) {
    remember(index, 1000 + index);
    lose();
    churn(100);
    exit(0);
}

static int there[2], back[2];
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

KEPT void stall(void) { nanosleep(&(struct timespec){0, 300000000}, 0); NO_TAIL_CALL; }
KEPT void *wait_at_gate(void *unused) { pthread_mutex_lock(&gate); NO_TAIL_CALL; return unused; }
KEPT void *echo(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;) continue;
    return unused;
}

/* One thread waits for a mutex throughout, while two others take turns. One of those stalls once. */
static void waits(int count) {
    pthread_t gated, other;
    if (pipe(there) || pipe(back)) exit(1);
    pthread_mutex_lock(&gate);
    pthread_create(&gated, 0, wait_at_gate, 0);
    pthread_create(&other, 0, echo, 0);
    for (int i = 0; i < count; i++) {
        char byte = 0;
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) exit(1);
        if (i == count / 10) stall();
        if (i % 10 == 0) usleep(100);
    }
    close(there[1]);
    pthread_mutex_unlock(&gate);
    pthread_join(other, 0);
    pthread_join(gated, 0);
}

int main(int words, char **word) {
    const char *mode = word[1];
    int count = atoi(word[2]);
    table = calloc(count, sizeof *table);
    if (!strcmp(mode, "steady")) steady(count);
    else if (!strcmp(mode, "waits")) waits(count);
    else {
        for (long i = 0; i < count; i++) {
            pthread_t thread;
            if (!strcmp(mode, "sizes")) remember(i, 1 + i % 5000), passing = malloc(5001 + i % 100000), free(passing);
            else if (!strcmp(mode, "stacks")) left(i, 20, i);
            else if (!strcmp(mode, "threads")) pthread_create(&thread, 0, request, (void *)i), pthread_join(thread, 0);
            else if (fork() == 0) in_child(i);
            else wait(0);
        }
        free_most(count);
    }
    if (words > 3) {
        if (write(1, "ready\n", 6) != 6) return 1;
        for (char byte; read(0, &byte, 1) > 0;) continue;
    }
    return 0;
}
