// Functions that share a name: two inlined methods, two lambdas, and `init` in two libraries.
#include <dlfcn.h>

static volatile unsigned long sink;

#define SPIN(count)                                                                                                    \
    for (unsigned long i = 0; i < (count); i++)                                                                        \
    sink = sink + i

namespace {
struct Reader {
    __attribute__((always_inline)) void step() { SPIN(40000000); }
};
struct Writer {
    __attribute__((always_inline)) void step() { SPIN(40000000); }
};
} // namespace

int main(int argc, char **argv) {
    Reader().step();
    Writer().step();
    auto first = [] { SPIN(40000000); };
    auto second = [] { SPIN(40000001); };
    first();
    second();
    for (int i = 1; i < argc; i++)
        reinterpret_cast<void (*)()>(dlsym(dlopen(argv[i], RTLD_NOW), "init"))();
}
