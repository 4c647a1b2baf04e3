/* Allocates where a preloaded library can easily do harm. argv[1] picks how. Each way prints what
 * became of it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),

static void *volatile held;

/* 200,000 of these are more than the ring holds. */
KEPT void churn(long count) {
    while (count-- > 0) {
        void *volatile block = malloc(100);
        free(block);
    }
}

static void report_child(void) {
    int status;
    wait(&status);
    printf("child: %d\n", status);
}

static void allow_only_exit(void) {
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                  ALLOW(exit) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter);
}

static void kill_at(unsigned call) {
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules});
}

/* This also makes it a fault to read the time-stamp counter. */
static void go_strict(void) { prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT); }

static void use_up_descriptors(void) {
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){20, 20});
    while (open("/dev/null", O_RDONLY) >= 0) {}
}

static void work_in_child(pid_t child, void (*prepare)(void)) {
    if (child == 0) {
        if (prepare) prepare();
        churn(200000);
        syscall(SYS_exit, 0);
    }
    report_child();
}

static void *allocate_for_ever(void *unused) {
    for (;;) held = realloc(NULL, 8), free(held);
    return unused;
}

/* Children are stopped and killed in the middle of their calls, while the parent goes on. */
static void outlive_children(void) {
    pid_t children[20];
    for (int at = 0; at < 20; at++) {
        if ((children[at] = fork()) == 0) allocate_for_ever(NULL);
        usleep(2000);
        kill(children[at], at % 2 ? SIGSTOP : SIGKILL);
    }
    churn(200000);
    for (int at = 0; at < 20; at++) kill(children[at], SIGKILL), wait(NULL);
}

/* Its unwinding table puts its caller a mebibyte further up than it is. */
void misdescribed(void);
__asm__(".text; .globl misdescribed; .type misdescribed, @function; misdescribed: .cfi_startproc\n"
        "sub $8, %rsp; .cfi_def_cfa_offset 1048576; mov $200000, %edi; call churn; add $8, %rsp; ret\n"
        ".cfi_endproc; .size misdescribed, . - misdescribed");

KEPT void several_pages_deep(void) {
    volatile char room[20000];
    room[0] = 0;
    churn(1000 + room[0]);
    room[1] = 0;
}

KEPT void coroutine(void) {
    several_pages_deep();
    __asm__("");
}

/* Nothing above the stack can be read. */
static void run_on_own_stack(void (*function)(void)) {
    static ucontext_t back, there;
    char *stack = mmap(NULL, 2 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack, 64 << 10, PROT_READ | PROT_WRITE);
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 64 << 10};
    there.uc_link = &back;
    makecontext(&there, function, 0);
    swapcontext(&back, &there);
}

static sigjmp_buf escape;

KEPT void allocating_handler(int number) { held = malloc(777 + (number != SIGUSR1)); }

static void jumping_handler(int number) { siglongjmp(escape, number); }

/* The allocator of raising.c sends the signal from inside a call for this size. */
static void interrupt_allocator(void (*handler)(int)) {
    signal(SIGUSR1, handler);
    if (!sigsetjmp(escape, 1)) free(held = malloc(12345));
    churn(200000);
}

KEPT void *host_block(void) {
    void *volatile block = malloc(100000);
    return block;
}

/* Plug-ins of deepbind.c and of throwing.cc. */
static void use_plugin(const char *path, int flags) {
    void *plugin = dlopen(path, RTLD_NOW | flags);
    void (*take)(void *) = dlsym(plugin, "take"), (*run)(void) = dlsym(plugin, "run");
    for (int count = 0; take && count < 20; count++) take(host_block());
    run();
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    /* The heap has its first pages before any filter forbids asking for them. */
    free(held = malloc(1));
    if (!strcmp(how, "churn")) churn(200000);
    if (!strcmp(how, "filter")) work_in_child(fork(), allow_only_exit);
    if (!strcmp(how, "strict")) work_in_child(fork(), go_strict);
    if (!strcmp(how, "descriptors")) work_in_child(fork(), use_up_descriptors);
    if (!strcmp(how, "raw-fork")) work_in_child(syscall(SYS_fork), NULL);
    if (!strcmp(how, "killed-children")) outlive_children();
    if (!strcmp(how, "bad-table")) run_on_own_stack(misdescribed);
    if (!strcmp(how, "coroutine")) run_on_own_stack(coroutine);
    if (!strcmp(how, "handler")) interrupt_allocator(allocating_handler);
    if (!strcmp(how, "jump")) interrupt_allocator(jumping_handler);
    if (!strcmp(how, "deepbind")) use_plugin(argv[argc - 1], RTLD_DEEPBIND);
    if (!strcmp(how, "dlmopen")) ((void (*)(void))dlsym(dlmopen(LM_ID_NEWLM, argv[argc - 1], RTLD_NOW), "run"))();
    if (!strcmp(how, "size")) {
        long pages;
        if (fscanf(fopen("/proc/self/statm", "r"), "%ld", &pages) == 1) printf("%ld\n", pages * 4096);
    }
    if (!strcmp(how, "plugin")) use_plugin(argv[argc - 1], 0);
    if (!strcmp(how, "execle")) execle(argv[2], "a", "b", "c", "d", "e", "f", "g", (char *)NULL, environ);
    if (!strncmp(how, "exec-without-", 13)) {
        kill_at(strcmp(how + 13, "socket") ? SYS_madvise : SYS_socket);
        execl(argv[0], argv[0], "churn", (char *)NULL);
    }
    if (!strcmp(how, "stall")) {
        /* The recorder is our parent. */
        kill(getppid(), SIGSTOP);
        for (long count = 0; count < 400000; count++) free(held = malloc(60000));
        kill(getppid(), SIGCONT);
    }
    if (!strcmp(how, "burst")) {
        puts("ready"), fflush(stdout);
        getchar();
        for (long count = 0; count < 400000; count++) free(held = malloc(60000));
    }
    if (!strcmp(how, "forks")) {
        for (int count = 0; count < 50; count++) {
            if (fork() == 0) {
                churn(10);
                char status[4096] = "";
                if (read(open("/proc/self/status", O_RDONLY), status, sizeof status - 1) < 0) _exit(1);
                _exit(atoi(strstr(status, "RssShmem:") + 9) > 256);
            }
            report_child();
        }
    }
    puts("done");
    return 0;
}
