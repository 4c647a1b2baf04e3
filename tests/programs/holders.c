/* Keeps blocks alive in each way that a scan for pointers must know, and loses others. Each case is
   a function of its own, and no two have blocks of the same size. The first argument names a
   scene. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CASE __attribute__((noinline, noclone)) static

struct node {
    struct node *next;
    char *text;
};

struct node *volatile sessions;
static void *volatile file_static;
void *volatile interior, *volatile left, *volatile right, *volatile table;
static __thread void *volatile own;
static void *volatile sink;
static pthread_barrier_t ready;

/* Overwrites the dead stack, where copies of pointers linger. */
CASE void scrub(void) {
    volatile char dead[16384];
    for (size_t i = 0; i < sizeof dead; i++) dead[i] = 0;
}

CASE void *zeroed(size_t size) {
    sink = calloc(1, size);
    void *block = sink;
    sink = 0;
    return block;
}

CASE char *new_text(size_t size) {
    sink = calloc(1, size);
    char *text = sink;
    sink = 0;
    return text;
}

CASE struct node *push(struct node *list, size_t text) {
    struct node *node = malloc(sizeof *node);
    *node = (struct node){list, new_text(text)};
    return node;
}

CASE void keep_list(void) {
    for (int i = 0; i < 1000; i++) sessions = push(sessions, 100);
}
CASE void keep_in_static(void) { file_static = zeroed(1001); }
CASE void keep_interior(void) { interior = (char *)zeroed(1002) + 500; }
CASE void keep_shared(void) { left = right = zeroed(1003); }
CASE void keep_in_thread_local(void) { own = zeroed(1004); }
CASE void keep_in_mapping(void) {
    void *volatile *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    page[9] = zeroed(1005);
}
CASE void keep_by_key(void) {
    pthread_key_t key;
    pthread_key_create(&key, 0);
    pthread_setspecific(key, zeroed(1006));
}

CASE void lose_plain(void) {
    for (int i = 0; i < 10; i++) zeroed(2001);
}
CASE void lose_list(void) {
    struct node *volatile head = zeroed(2002);
    for (int i = 0; i < 50; i++) head->next = push(head->next, 200);
    head = 0;
}
CASE void lose_cycle(void) {
    void *volatile *first = zeroed(2003), *volatile *second = zeroed(2003);
    *first = (void *)second;
    *second = (void *)first;
}
/* The only pointer is in a block that has been freed. */
CASE void lose_behind_freed(void) {
    void *volatile *holder = zeroed(3000);
    holder[100] = zeroed(2004);
    free((void *)holder);
}
/* glibc's pointer to its top chunk lies within a block of this size that comes just before. */
CASE void lose_before_top(void) { zeroed(40008); }
/* The only pointer is far below the stack pointer. */
CASE void lose_in_dead_stack(void) {
    void *volatile slots[8192];
    slots[0] = zeroed(2005);
    (void)slots;
}
CASE void *lose_in_ended_thread(void *unused) {
    void *volatile local = zeroed(2006);
    own = zeroed(2007);
    void *volatile *holder = zeroed(3000);
    holder[100] = zeroed(2008);
    free((void *)holder);
    (void)local;
    return unused;
}

CASE void *hold_on_stack(void *unused) {
    void *volatile local = zeroed(1007);
    own = zeroed(1008);
    pthread_barrier_wait(&ready);
    while (local) pause();
    return unused;
}

/* The only pointer is in a register of a thread that keeps running. */
CASE void *hold_in_register(void *unused) {
    register void *block __asm__("r15") = zeroed(1009);
    __asm__ volatile("" : "+r"(block));
    scrub();
    pthread_barrier_wait(&ready);
    scrub();
    for (;;) __asm__ volatile("pause" : "+r"(block));
    return unused;
}

/* The only pointers to some blocks are in one that `realloc` is for ever moving. */
CASE void *keep_resizing(void *unused) {
    void **list = malloc(800);
    for (int i = 0; i < 100; i++) list[i] = zeroed(64);
    pthread_barrier_wait(&ready);
    for (size_t size = 0;; size = (size + 70000) % 400000) list = realloc(list, 800 + size);
    return unused;
}

static void start(void *(*function)(void *)) {
    pthread_t thread;
    pthread_barrier_init(&ready, 0, 2);
    pthread_create(&thread, 0, function, 0);
    pthread_barrier_wait(&ready);
}

CASE void everything(void) {
    keep_list();
    keep_in_static();
    keep_interior();
    keep_shared();
    keep_in_thread_local();
    keep_in_mapping();
    keep_by_key();
    start(hold_on_stack);
    start(hold_in_register);
    pthread_t thread;
    pthread_create(&thread, 0, lose_in_ended_thread, 0);
    pthread_join(thread, 0);
    lose_plain();
    lose_list();
    lose_cycle();
    lose_behind_freed();
    lose_in_dead_stack();
    lose_before_top();
    scrub();
}

/* The child hangs a block off one of its parent's, which the parent has freed by then. */
CASE void fork_and_keep(int parent_waits) {
    int freed[2];
    table = zeroed(4000);
    if (pipe(freed) != 0) abort();
    pid_t child = fork();
    if (child == 0) {
        char byte;
        close(freed[1]);
        if (read(freed[0], &byte, 1) < 0) abort();
        ((void *volatile *)table)[300] = zeroed(1010);
        lose_plain();
        scrub();
        _exit(0);
    }
    free(table);
    table = 0;
    if (parent_waits && close(freed[1]) == 0) waitpid(child, 0, 0);
}

static void *volatile dropped_late;
__attribute__((destructor)) static void drop_late(void) { dropped_late = 0; }

int main(int count, char **words) {
    const char *scene = count > 1 ? words[1] : "";
#define IS(name) (strcmp(scene, name) == 0)
    if (IS("everything")) {
        everything();
    } else if (IS("resizing")) {
        for (int i = 0; i < 3; i++) start(keep_resizing);
    } else if (IS("fork") || IS("daemon")) {
        fork_and_keep(IS("fork"));
    } else if (IS("vfork")) {
        if (vfork() == 0) _exit(0);
        lose_plain();
    } else if (IS("phases")) {
        /* One site loses its early blocks, and keeps its late ones. */
        static void *volatile kept[200];
        for (volatile int i = 0; i < 200; i++) {
            if (i == 100) usleep(400000);
            void *block = zeroed(500);
            kept[i] = i < 100 ? 0 : block;
        }
        (void)kept;
    } else if (IS("mixed")) {
        keep_list();
        pid_t child = fork();
        if (child == 0) {
            keep_in_static();
            raise(SIGKILL);
        }
        waitpid(child, 0, 0);
    } else {
        /* The rest are ways to end, with a block on this stack and others lost. */
        void *volatile local = zeroed(1011);
        dropped_late = zeroed(2009);
        lose_plain();
        scrub();
        if (IS("secret")) strcpy(local, getenv("SECRET"));
        if (IS("undumpable")) prctl(PR_SET_DUMPABLE, 0);
        if (IS("wait")) {
            struct sigaction action;
            sigaction(SIGINT, 0, &action);
            dprintf(1, "waiting with %s\n", action.sa_handler == SIG_DFL ? "the default" : "a handler");
            for (;;) pause();
        }
        if (IS("exit")) exit(5);
        if (IS("_exit")) _exit(5);
        if (IS("_Exit")) _Exit(5);
        if (IS("quick_exit")) quick_exit(5);
        if (IS("exit_group")) syscall(SYS_exit_group, 5);
        if (IS("killed")) raise(SIGKILL);
    }
    scrub();
    return 5;
}
