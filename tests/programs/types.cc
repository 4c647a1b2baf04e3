// A process that holds C++ objects of several types, and that ends with its input.

#include <sys/prctl.h>

#include <cstdio>
#include <memory>
#include <vector>

namespace shop {

struct Item {
    virtual ~Item() = default;
};

struct Priced {
    virtual long price() const { return 1; }
};

struct Book : Item, Priced {
    char title[88] = {};
};

template <typename T>
struct Box : Item {
    std::unique_ptr<T> contents = std::make_unique<T>();
};

}  // namespace shop

namespace {
struct Local : shop::Item {
    char text[48] = {};
};
}  // namespace

std::vector<std::unique_ptr<shop::Item>> stock;
// This points into the middle of its object.
shop::Priced *offer = new shop::Book;

int main() {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    stock.reserve(1201);
    for (int i = 0; i < 1000; i++) stock.push_back(std::make_unique<shop::Box<shop::Book>>());
    for (int i = 0; i < 200; i++) stock.push_back(std::make_unique<Local>());
    std::puts("0 0 0");
    std::fflush(stdout);
    while (std::getchar() != EOF) {
    }
}
