/* The program behind perf.data and waits.data: a pipeline of three threads, whose store compacts in the third second.
 * It uses no C library, so its recordings have the same names on every machine.
 *
 *   gcc -O1 -g -fno-omit-frame-pointer -fno-optimize-sibling-calls -ffreestanding -nostdlib -static \
 *       -Wl,--build-id -o demo demo.c
 */
#define FUNCTION static __attribute__((noinline)) void
#define INLINED static inline __attribute__((always_inline))

enum { NANOSLEEP = 35, CLONE = 56, PRCTL = 157, FUTEX = 202, CLOCK_GETTIME = 228, EXIT_GROUP = 231 };

static long started;
static int doorbell;

INLINED long call(long number, long a, long b, long c) {
    register long none __asm__("r10") = 0;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(none) : "rcx", "r11", "memory");
    return number;
}

INLINED long milliseconds(void) {
    long time[2] = {0, 0};
    call(CLOCK_GETTIME, 1, (long)time, 0);
    return time[0] * 1000 + time[1] / 1000000 - started;
}

/* The array makes even a leaf function set up its frame pointer. */
#define WORK(units) for (volatile long left[32] = {(units) * 400000L}; left[0] > 0; left[0]--)
#define SLEEP(ms) do { long time[32] = {0, (ms) * 1000000L}; call(NANOSLEEP, (long)time, 0, 0); } while (0)

INLINED void checksum(void) { WORK(3); }
FUNCTION read_token(void) { WORK(4); }
FUNCTION parse_value(int depth) { read_token(); if (depth) parse_value(depth - 1); }
FUNCTION parse_record(void) { checksum(); parse_value(2); }
FUNCTION validate(void) { WORK(5); }
FUNCTION await_input(void) { SLEEP(12); }
FUNCTION parser_main(void) {
    call(PRCTL, 15, (long)"parser", 0);
    for (;;) { await_input(); parse_record(); validate(); call(FUTEX, (long)&doorbell, 1, 1); }
}

FUNCTION await_record(void) { volatile long frame[32]; frame[0] = call(FUTEX, (long)&doorbell, 0, 0); }
FUNCTION hash_key(void) { WORK(2); }
FUNCTION insert(void) { hash_key(); WORK(3); }
FUNCTION merge_runs(void) { WORK(12); }
FUNCTION compress_block(void) { WORK(20); }
FUNCTION compact(void) { merge_runs(); compress_block(); }
FUNCTION store_main(void) {
    call(PRCTL, 15, (long)"store", 0);
    for (;;) { await_record(); insert(); while (milliseconds() / 1000 == 2) compact(); }
}

FUNCTION format_row(void) { WORK(6); }
FUNCTION sort_rows(void) { WORK(14); }
FUNCTION write_report(void) { sort_rows(); format_row(); }
FUNCTION await_timer(void) { SLEEP(90); }

static void spawn(void (*body)(void), char *stack_top) {
    long number = CLONE, one_process = 0x10f00;
    __asm__ volatile("syscall; test %%eax, %%eax; jnz 1f; xor %%ebp, %%ebp; call *%%rbx; 1:"
                     : "+a"(number) : "D"(one_process), "S"(stack_top), "b"(body) : "rcx", "r11", "memory");
}

void main(void) {
    static char stacks[2][1 << 16] __attribute__((aligned(16)));
    started = milliseconds();
    spawn(parser_main, stacks[0] + sizeof stacks[0]);
    spawn(store_main, stacks[1] + sizeof stacks[1]);
    while (milliseconds() < 4000) { await_timer(); write_report(); }
    call(EXIT_GROUP, 0, 0, 0);
}

__asm__(".globl _start; .type _start, @function; _start: xor %ebp, %ebp; call main; hlt; .size _start, . - _start");
