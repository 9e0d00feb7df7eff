// Times self-attention on given Q, K and V, and gives each head's true error. It runs once for each line on stdin,
// which is "dense", or "error" or "density" with a number and then "regrouped" or "consecutive".
//
//     mutoscope-attention FILE TYPE THREADS
//
// Each tensor of the file is a layer's [3, tokens, heads, dim].
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "backends/select.h"
#include "formats/safetensors.h"
#include "platform/machine.h"

namespace {

using namespace mutoscope;

Sparsity sparsity_in(const std::string& line) {
  std::string kind;
  std::string blocks;
  double value = 1;
  std::istringstream(line) >> kind >> value >> blocks;
  if (kind == "error") return {.error = value, .regroups = blocks == "regrouped"};
  return kind == "dense" ? Sparsity() : Sparsity{.density = value, .regroups = blocks == "regrouped"};
}

double relative_distance(const Tensor& x, const Tensor& exact) {
  const Tensor got = convert(x, DType::f32);
  const Tensor wanted = convert(exact, DType::f32);
  double distance = 0;
  double size = 0;
  for (const float* next = got.floats().data(); const double value : wanted.floats()) {
    distance += std::pow(*next++ - value, 2);
    size += value * value;
  }
  return std::sqrt(distance / size);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  Ops ops = create_ops("cpu", words.at(1), std::stoi(words.at(2)));
  const auto attend = [&](const Tensor& qkv) {
    return ops.self_attention(qkv[0], qkv[1], qkv[2], {1, 1, qkv.size(1)}, 0);
  };
  std::vector<std::pair<Tensor, Tensor>> layers;  // Each has its inputs and its dense result.
  for (const auto& [name, tensor] : read_safetensors(File::open(words.at(0))).tensors) {
    const Tensor qkv = ops.upload(tensor.view(), ops.type());
    layers.emplace_back(qkv, attend(qkv));
  }
  for (std::string line; std::getline(std::cin, line);) {
    ops.use_sparsity(sparsity_in(line));
    ops.take_sparse_tally();
    double seconds = 0;
    std::vector<double> errors;
    for (const auto& [qkv, dense] : layers) {
      const Stopwatch stopwatch;
      const Tensor y = attend(qkv);
      seconds += stopwatch.seconds();
      for (int64_t head = 0; head < y.size(1); ++head)
        errors.push_back(relative_distance(y.select(1, head), dense.select(1, head)));
    }
    const SparseTally tally = ops.take_sparse_tally();
    std::cout << nlohmann::json{{"seconds", seconds},
                                {"density", tally.densities / tally.heads},
                                {"measured", std::sqrt(tally.squared_errors / tally.heads)},
                                {"errors", errors}}
              << '\n'
              << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
