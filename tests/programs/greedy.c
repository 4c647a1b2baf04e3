/* Grows until it is killed. Each letter of its argument is a step:
 *
 *   s  start up: one large table, and 100 blocks of 3001 bytes that are lost
 *   g  grow: 2000 entries of 4000 bytes, in a list that the variable `cache` holds
 *   G  grow for ever, with a pause after each megabyte
 *   F  fill one huge block, with a pause after each megabyte
 *   q  replace all 500 blocks of 5003 bytes that the variable `queue` holds
 *   v  replace 40,000 blocks of uneven sizes that the variable `varied` holds
 *   l  lose 10 blocks of 7001 bytes
 *   c  churn: 200,000 short-lived blocks, of many sizes
 *   t  start three threads that churn until the next `j`, which joins them
 *   w  say "waiting N", and wait for a line or the end of standard input
 *   f  fork, and leave the remaining steps to the child
 *   e  become `true`
 *   k  die of SIGKILL
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline))

struct entry {
    struct entry *next;
    char text[3992];
};

void *volatile table, *volatile queue[500], *volatile varied[40000];
struct entry *volatile cache;
static void *volatile last;
static volatile int is_over;
static long churned;

static APART void load_table(void) { table = memset(malloc(24 << 20), 1, 24 << 20); }

static APART void lose(int count, size_t size) {
    for (int i = 0; i < count; i++) last = calloc(1, size);
    last = malloc(1);
    free(last);
    last = NULL;
}

static APART void remember(int count) {
    for (int i = 0; i < count; i++) {
        struct entry *entry = memset(malloc(sizeof *entry), 1, sizeof *entry);
        entry->next = cache;
        cache = entry;
    }
}

static APART void fill(volatile char *block) {
    for (;; usleep(10000))
        for (int page = 0; page < 256; page++, block += 4096) *block = 1;
}

static APART void turn_over(void) {
    for (int i = 0; i < 500; i++) {
        void *old = queue[i];
        queue[i] = memset(malloc(5003), 1, 5003);
        free(old);
    }
}

/* So many sites do not fit in the past of a small recording, and are pooled. */
static APART void vary(void) {
    srand(1);
    for (int i = 0; i < 40000; i++) {
        void *old = varied[i];
        size_t size = 1 + rand() % 4000;
        if (i % 8 == 0) varied[i] = malloc(size);
        else if (i % 8 == 1) varied[i] = calloc(1, size);
        else if (i % 8 == 2) varied[i] = calloc(size, 2);
        else if (i % 8 == 3) varied[i] = realloc(last, size);
        else varied[i] = aligned_alloc(16 << i % 4, size);
        free(old);
    }
}

static APART void churn(int count) {
    for (int i = 0; i < count; i++) {
        void *volatile block = malloc(16 + i % 1500);
        block = realloc(block, 1600 + i % 7);
        free(block);
    }
    __atomic_fetch_add(&churned, 2 * count, __ATOMIC_RELAXED);
}

static void *keep_churning(void *unused) {
    while (!is_over) churn(100);
    return unused;
}

/* Leaves no stale pointer to a lost block on the stack. */
static APART void wipe_stack(void) {
    volatile char bytes[8192];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = 0;
}

int main(int argc, char **argv) {
    pthread_t threads[3];
    int waits = 0;
    char letter;
    for (const char *step = argc > 1 ? argv[1] : ""; *step; step++) {
        switch (*step) {
        case 's': load_table(), lose(100, 3001); break;
        case 'g': remember(2000); break;
        case 'G': for (;;) remember(250), turn_over(), usleep(10000);
        case 'F': fill(malloc(1 << 30)); break;
        case 'q': turn_over(); break;
        case 'v': vary(); break;
        case 'l': lose(10, 7001); break;
        case 'c': churn(100000); break;
        case 't': for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, keep_churning, NULL); break;
        case 'j':
            is_over = 1;
            for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
            dprintf(1, "churned %ld\n", churned);
            break;
        case 'w':
            wipe_stack();
            dprintf(1, "waiting %d\n", ++waits);
            while (read(0, &letter, 1) == 1 && letter != '\n') {}
            break;
        case 'f':
            if (fork()) return wait(NULL) < 0;
            break;
        case 'e': execlp("true", "true", NULL); break;
        case 'k': raise(SIGKILL);
        }
    }
    return 0;
}
