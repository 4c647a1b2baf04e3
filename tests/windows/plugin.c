// A DLL that exports one function, called NAME, and spends half of its time in one that it does not export.

static volatile unsigned sink;

static __attribute__((noinline)) void hidden(void) {
    for (unsigned round = 0; round < 100000; round++) {
        sink = sink * 31 + round;
    }
}

__declspec(dllexport) void NAME(void) {
    hidden();
    for (unsigned round = 0; round < 100000; round++) {
        sink = sink * 37 + round;
    }
}
