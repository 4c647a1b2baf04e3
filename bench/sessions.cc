// Six threads take turns to build a large index and drop most of it. Then they wait for standard input to end.
#include <cstdio>
#include <map>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

static std::mutex turn;
static int finished;

static void serve(unsigned seed) {
  std::map<unsigned, std::string> sessions;
  {
    std::lock_guard<std::mutex> lock(turn);
    std::mt19937 random(seed);
    std::vector<std::vector<char>> requests;
    for (unsigned id = 0; id < 60000; id++) {
      requests.emplace_back(100 + random() % 1500, 'r');
      if (random() % 40 == 0) sessions[id] = std::string(50 + random() % 400, 's');
    }
    requests = {};
    if (++finished == 6) puts("ready"), fflush(stdout);
  }
  char byte;
  while (read(0, &byte, 1) > 0) {}
}

int main() {
  std::vector<std::thread> threads;
  for (unsigned seed = 0; seed < 6; seed++) threads.emplace_back(serve, seed);
  for (auto &thread : threads) thread.join();
}
