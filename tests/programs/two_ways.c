/* Two callers do equal work in one recursion, whose 100 KB are deeper than any copy of the stack
 * that the kernel makes. One works at every level, and the other only at the bottom. Both put the
 * same frames at the same addresses. */
#define KEPT __attribute__((noinline))

KEPT void spin(long rounds) {
    for (volatile long round = 0; round < rounds; round++) {}
}

KEPT void walk(int depth, long on_the_way, long at_the_bottom) {
    volatile char frame[2000];
    spin(on_the_way);
    if (depth) walk(depth - 1, on_the_way, at_the_bottom);
    else spin(at_the_bottom);
    frame[0] = 0;
    (void)frame[0];
}

KEPT void parse(void) {
    walk(50, 400000, 0);
    __asm__("nop");
}

KEPT void lookup(void) {
    walk(50, 0, 51 * 400000);
    __asm__("nop; nop");
}

int main(void) {
    for (int round = 0; round < 15; round++) parse(), lookup();
    return 0;
}
