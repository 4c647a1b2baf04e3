/* A library with one exported function, and two that lose their names when it is stripped. */
static volatile unsigned long sink;

__attribute__((noinline)) static void add(void) {
    for (unsigned long i = 0; i < 40000000; i++)
        sink = sink + i;
}

__attribute__((noinline)) static void mix(void) {
    for (unsigned long i = 0; i < 40000000; i++)
        sink = sink ^ i;
}

void init(void) {
    add();
    mix();
    sink = 0;
}
