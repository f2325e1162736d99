// Threads that spend nearly all their time in the standard library: `service REQUESTS`.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <regex>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>
#define KEEP __attribute__((noinline))

namespace shop {
using Words = std::vector<std::string>;
std::mutex queue_lock, index_lock;
std::condition_variable has_work;
std::deque<std::string> queue;
std::map<std::string, std::unordered_map<std::string, Words>> index;

KEEP Words split_request(const std::string &text) {
  static const std::regex word("[a-z]+[0-9]*");
  return Words(std::sregex_token_iterator(text.begin(), text.end(), word), {});
}

KEEP void update_index(Words words) {
  std::lock_guard<std::mutex> held(index_lock);
  std::sort(words.begin(), words.end());
  for (auto &word : words) index[word][words.front()] = words;
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

KEEP std::string next_request() {
  std::unique_lock<std::mutex> held(queue_lock);
  has_work.wait(held, [] { return !queue.empty(); });
  auto text = std::move(queue.front());
  queue.pop_front();
  return text;
}

KEEP void submit(std::string text) {
  std::lock_guard<std::mutex> held(queue_lock);
  queue.push_back(std::move(text));
  has_work.notify_one();
}

KEEP void serve() {
  for (std::string text; !(text = next_request()).empty();) update_index(split_request(text));
}
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  std::vector<std::thread> workers;
  for (int i = 0; i < 3; i++) workers.emplace_back([] { shop::serve(); });
  for (int request = std::atoi(argv[1]); request > 0; request--) {
    std::string text;
    for (int i = 0; i < 40; i++) text += "item" + std::to_string(request * i % 97) + " ";
    shop::submit(text);
  }
  for (size_t i = 0; i < workers.size(); i++) shop::submit("");
  for (auto &worker : workers) worker.join();
}
