// Times swaps through the public API: for each line on stdin, it swaps to the other adapter and prints the seconds.
//
//     mutoscope-swap MODEL INPUTS TYPE THREADS MODE FIRST SECOND
//
// A fused swap includes reading the adapter's file, as the peer's does. A side branch is registered beforehand.
#include <chrono>
#include <iostream>

#include "mutoscope/pipeline.h"

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  mutoscope::Pipeline pipeline(
      {.model = words.at(0), .type = words.at(2), .threads = std::stoi(words.at(3)), .adapter_mode = words.at(4)});
  std::vector adapters{pipeline.add_adapter(words.at(5)), pipeline.add_adapter(words.at(6))};
  pipeline.bind({{adapters[0]}});
  // This loads the weights.
  pipeline.generate(
      {.width = 16, .height = 16, .frames = 1, .steps = 1, .cfg_scale = 1, .inputs = words[1], .decode = false});

  size_t next = 1;
  for (std::string line; std::getline(std::cin, line); next = 1 - next) {
    const auto start = std::chrono::steady_clock::now();
    if (words[4] == "immediately") {
      pipeline.remove_adapter(adapters[next]);
      adapters[next] = pipeline.add_adapter(words[5 + next]);
    }
    pipeline.bind({{adapters[next]}});
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::cout << "{\"seconds\": " << time.count() << "}\n" << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
