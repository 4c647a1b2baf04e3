// Samples itself at chosen places, and writes what `perf record --call-graph dwarf -o -` would have.
// Usage: snapshots SCENE BYTES, where BYTES is how much of the stack each sample copies.
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define APART __attribute__((noipa))
// Keeps the call before it from becoming a jump.
#define AFTERWARDS __asm__ volatile("" ::: "memory")

#if defined(__x86_64__)
// bx, bp, sp, ip and r12 to r15.
static const uint64_t register_mask = 0xf001c2;
enum { REGISTERS = 8, SP = 2 };
#define SAVE(to) \
    __asm__ volatile("mov %%rbx,(%0); mov %%rbp,8(%0); mov %%rsp,16(%0); lea 1f(%%rip),%%rax; mov %%rax,24(%0);" \
                     "mov %%r12,32(%0); mov %%r13,40(%0); mov %%r14,48(%0); mov %%r15,56(%0); 1: nop" \
                     :: "c"(to) : "rax", "memory")
#else
// x29, x30, sp and pc.
static const uint64_t register_mask = 0xfULL << 29;
enum { REGISTERS = 4, SP = 2 };
#define SAVE(to) \
    __asm__ volatile("stp x29,x30,[%0]; mov x9,sp; adr x10,1f; stp x9,x10,[%0,16]; 1: nop" \
                     :: "r"(to) : "x9", "x10", "memory")
#endif

static const uint64_t thread = 7ULL << 32 | 7;
static uint64_t copy_size;
static uint64_t stack_end;

static void header(uint32_t type, size_t size) {
    uint64_t word = type | 2ULL << 32 | (uint64_t)(size + 8) << 48;
    fwrite(&word, 8, 1, stdout);
}

static void describe_process(void) {
    uint64_t attr[16] = {1 | 128ULL << 32, 0, 1, 2 | 1 << 12 | 1 << 13, [10] = register_mask, [11] = copy_size};
    fwrite("PERFILE2\x10\0\0\0\0\0\0", 16, 1, stdout);
    header(64, sizeof attr);
    fwrite(attr, sizeof attr, 1, stdout);
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[600];
    while (fgets(line, sizeof line, maps)) {
        uint64_t start, end, offset;
        char access[5];
        char path[512] = "//anon";
        sscanf(line, "%lx-%lx %4s %lx %*s %*s %511[^\n]", &start, &end, access, &offset, path);
        if (start <= (uint64_t)line && (uint64_t)line < end) stack_end = end;
        if (access[2] != 'x') continue;
        uint64_t place[] = {thread, start, end - start, offset};
        header(1, sizeof place + sizeof path);
        fwrite(place, sizeof place, 1, stdout);
        fwrite(path, sizeof path, 1, stdout);
    }
}

APART static void sample(void) {
    static uint64_t record[4 + REGISTERS + 65528 / 8];
    uint64_t *registers = record + 2;
    uint64_t *copy = registers + REGISTERS + 1;
    SAVE(registers);
    uint64_t size = stack_end - registers[SP] < copy_size ? stack_end - registers[SP] : copy_size;
    memcpy(copy, (void *)registers[SP], size);
    record[0] = thread;
    record[1] = 2;
    copy[-1] = copy_size;
    copy[copy_size / 8] = size;
    header(9, 8 * (4 + REGISTERS) + copy_size);
    fwrite(record, 8 * (4 + REGISTERS) + copy_size, 1, stdout);
    AFTERWARDS;
}

static int compare(const void *a, const void *b) {
    sample();
    return *(const int *)a - *(const int *)b;
}

APART static void sorts(void) {
    int numbers[] = {2, 1};
    qsort(numbers, 2, sizeof *numbers, compare);
    AFTERWARDS;
}

static void handler(int number) {
    (void)number;
    sample();
    AFTERWARDS;
}

// The end of a handler without unwind tables, as in musl and in AArch64's vdso.
void bare_restorer(void);
#if defined(__x86_64__)
#define SIGRETURN "mov $15,%rax; syscall;"
#else
#define SIGRETURN "mov x8,139; svc 0;"
#endif
__asm__(".text; nop; .type bare_restorer,@function; bare_restorer:" SIGRETURN ".size bare_restorer,.-bare_restorer");

APART static void is_interrupted(int is_bare) {
    uint64_t action[] = {(uint64_t)handler, 0x04000000, (uint64_t)bare_restorer, 0};
    if (is_bare) syscall(SYS_rt_sigaction, SIGUSR1, action, 0, 8);
    else signal(SIGUSR1, handler);
    raise(SIGUSR1);
    AFTERWARDS;
}

APART static void uses(void *first, void *second) {
    __asm__ volatile("" :: "r"(first), "r"(second) : "memory");
    sample();
    AFTERWARDS;
}

// With both kinds of local, gcc finds the caller's frame by an expression that reads the stack.
APART static void realigns(int count) {
    _Alignas(128) char aligned[128];
    char variable[count];
    uses(aligned, variable);
    AFTERWARDS;
}

#if defined(__x86_64__)
// As the dynamic linker's resolver does, this keeps its frame's address in a register that callees save.
void frames_by_rbx(void (*callee)(void));
__asm__(".text; .type frames_by_rbx,@function; frames_by_rbx: .cfi_startproc; push %rbx; .cfi_adjust_cfa_offset 8;"
        ".cfi_rel_offset rbx,0; mov %rsp,%rbx; .cfi_def_cfa_register rbx; and $-64,%rsp; sub $64,%rsp; call *%rdi;"
        "mov %rbx,%rsp; .cfi_def_cfa_register rsp; pop %rbx; .cfi_adjust_cfa_offset -8; ret; .cfi_endproc;"
        ".size frames_by_rbx,.-frames_by_rbx");
// push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret
static const char code[] = "\x55\x48\x89\xe5\xff\xd7\x5d\xc3";
#else
APART static void frames_by_rbx(void (*callee)(void)) {
    callee();
    AFTERWARDS;
}
// stp x29,x30,[sp,-16]!; mov x29,sp; blr x0; ldp x29,x30,[sp],16; ret
static const uint32_t code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif

static int samples_on_the_way;

APART static void descends(int levels) {
    volatile char room[400];
    room[0] = 0;
    if (samples_on_the_way || levels == 1) sample();
    if (levels > 1) descends(levels - 1);
    (void)room[0];
}

// These two have equal frames, so what they call lies at equal addresses.
APART static void left(int levels) {
    descends(levels);
    AFTERWARDS;
}

APART static void right(int levels) {
    descends(levels);
    AFTERWARDS;
}

int main(int count, char **words) {
    if (count != 3) return 2;
    char *generated = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(generated, code, sizeof code);
    __builtin___clear_cache(generated, generated + sizeof code);
    copy_size = strtoull(words[2], 0, 10);
    describe_process();
    if (!strcmp(words[1], "sort")) sorts();
    if (!strcmp(words[1], "signal")) is_interrupted(0);
    if (!strcmp(words[1], "bare-signal")) is_interrupted(1);
    if (!strcmp(words[1], "realign")) realigns(count * 10);
    if (!strcmp(words[1], "register")) frames_by_rbx(sorts);
    if (!strcmp(words[1], "generated")) ((void (*)(void (*)(void)))generated)(sample);
    samples_on_the_way = !strcmp(words[1], "deep");
    if (samples_on_the_way) left(40);
    if (!strcmp(words[1], "two-ways")) {
        left(6);
        right(6);
        left(6);
        right(11);
    }
    return 0;
}
