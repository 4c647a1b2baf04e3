// g++ -O1 -g -fPIC -ffile-prefix-map=$PWD=/src -DUNIT=NAME -c units.cc -o NAME.o, for each of first, second and third
// g++ -shared -nostdlib -Wl,-z,noseparate-code,--compress-debug-sections=zlib -o sym first.o second.o third.o

// Every unit has a copy, and claims the one that the linker keeps.
__attribute__((noinline)) inline int shared(int n) { return n * 7; }

static int inlined(int n) { return shared(n) + 3; }

extern "C" int UNIT(int n) { return inlined(n) * 5; }
