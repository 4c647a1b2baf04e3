// Allocates, on two threads, from different stacks that call malloc from the same place with the
// same stack pointer. Through the caller called `by_N`, each thread allocates ROUNDS blocks of N
// bytes.
#include <alloca.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#define ROUNDS 2000
#define APART __attribute__((noipa))
// Keeps the call before it from becoming a jump.
#define RETURN __asm__ volatile("" ::: "memory")

static __thread uintptr_t floor_of_stack;
static __thread void *volatile held;

APART static void leaf(size_t size) {
    free(held = malloc(size));
    RETURN;
}

// Its frame reaches down to the same address from any depth, and only its frame pointer says where
// that frame begins. It covers, and leaves as they are, the return addresses of earlier calls.
APART static void level(size_t size) {
    void *room = alloca((uintptr_t)__builtin_frame_address(0) - floor_of_stack);
    __asm__ volatile("" : : "r"(room));
    size % 2 ? leaf(size) : free(held = malloc(size));
    RETURN;
}

APART static void descend(int depth, size_t size) {
    depth ? descend(depth - 1, size) : level(size);
    RETURN;
}

#define CALLER(size, depth) \
    APART static void by_##size(void) { descend(depth, size); RETURN; }
CALLER(11, 0) CALLER(13, 0) CALLER(15, 80) CALLER(12, 0) CALLER(14, 80)

// Its callees lie below the frames of an earlier, shallower call, which so stay on the stack.
APART static void padded(size_t size) {
    char padding[4096];
    __asm__ volatile("" : : "r"(padding));
    level(size);
    RETURN;
}

APART static void by_17(void) { padded(17); RETURN; }
APART static void by_16(void) { padded(16); RETURN; }

static void *work(void *unused) {
    void (*volatile callers[])(void) = {by_11, by_17, by_13, by_15, by_12, by_16, by_14};
    floor_of_stack = (uintptr_t)__builtin_frame_address(0) - 16384;
    for (int call = 0; call < 7 * ROUNDS; call++) callers[call % 7]();
    return unused;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, NULL, work, NULL);
    work(NULL);
    return pthread_join(other, NULL);
}
