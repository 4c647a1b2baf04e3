/* A library to preload into the recorder. It kills that just before its Nth step on another process,
 * where N is the value of DIE_AT. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/types.h>
#include <unistd.h>

static pid_t recorder;
static long left;

__attribute__((constructor)) static void start(void) {
    recorder = getpid();
    left = atol(getenv("DIE_AT"));
}

static void step(void) {
    if (getpid() == recorder && __atomic_sub_fetch(&left, 1, __ATOMIC_RELAXED) == 0) raise(SIGKILL);
}

#define COUNTED(name) \
    long counted_##name(long a, long b, long c, long d) __asm__(#name); \
    long counted_##name(long a, long b, long c, long d) { \
        step(); \
        return ((long (*)(long, ...))dlsym(RTLD_NEXT, #name))(a, b, c, d); \
    }

COUNTED(ptrace)
COUNTED(pwrite64)
COUNTED(sendmsg)
