// Two ways to fill a vector. The first takes eight blocks each time, and the second one.
#include <vector>

__attribute__((noipa)) long growing() {
    std::vector<long> numbers;
    for (long i = 0; i < 100; i++) numbers.push_back(i);
    return numbers[50];
}

__attribute__((noipa)) long reserved() {
    std::vector<long> numbers;
    numbers.reserve(100);
    for (long i = 0; i < 100; i++) numbers.push_back(i);
    return numbers[50];
}

int main() {
    long difference = 0;
    for (int i = 0; i < 5000; i++) difference += growing() - reserved();
    return difference;
}
