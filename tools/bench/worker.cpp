// Our side of the workloads that need a loaded pipeline, through the public API. Like the peer's, it stays alive and
// runs once for each line on stdin.
//
//     mutoscope-worker WORKLOAD FOLDER BACKEND TYPE THREADS [WIDTH HEIGHT FRAMES [DENSITY | sparse]]
#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>

#include "mutoscope/pipeline.h"

namespace {

using namespace mutoscope;

constexpr const char* kPrompt = "a red fox runs across the snow while the camera follows it from behind the trees";

class Worker {
 public:
  explicit Worker(const std::vector<std::string>& words)
      : workload_(words.at(0)),
        folder_(words.at(1)),
        pipeline_({.model = folder_,
                   .backend = words.at(2),
                   .type = words.at(3),
                   .threads = std::stoi(words.at(4)),
                   .adapter_mode = workload_ == "fused-swap" ? "immediately" : "at_runtime"}) {
    if (workload_.starts_with("ltx") || workload_ == "decode") return;
    if (workload_ == "step" || workload_ == "h3-block") {
      size_ = {std::stoll(words.at(5)), std::stoll(words.at(6)), std::stoll(words.at(7))};
      if (words.size() > 8) sparsity_ = words[8];
      return;
    }
    adapters_ = {add(0), add(1)};
    // This loads the weights.
    pipeline_.generate({.width = 16,
                        .height = 16,
                        .frames = 1,
                        .steps = 1,
                        .cfg_scale = 1,
                        .inputs = folder_ + "/text.safetensors",
                        .decode = false});
  }

  void run(size_t turn) {
    if (workload_.starts_with("ltx")) return one_ltx_step();
    if (workload_ == "step") return one_step();
    if (workload_ == "decode") return decode(turn == 0);
    if (workload_ == "h3-block") return one_h3_step();
    if (workload_ != "branch") return swap(turn % 2);
    pipeline_.bind(turn % 2 == 0 ? std::vector<Binding>() : std::vector<Binding>{{adapters_[0]}});
    one_step();
  }

 private:
  Adapter add(size_t index) {
    return pipeline_.add_adapter(folder_ + (index == 0 ? "/a.safetensors" : "/b.safetensors"));
  }

  static void print(double seconds, double flops, double attention_rate = 0) {
    std::cout << "{\"seconds\": " << seconds << ", \"flops\": " << flops << ", \"attention_rate\": " << attention_rate
              << "}\n"
              << std::flush;
  }

  // A fixed density regroups too, so that it pays for all of the selection.
  void one_step() {
    Request request{.width = size_[0],
                    .height = size_[1],
                    .frames = size_[2],
                    .cfg_scale = 1,
                    .sampling_method = "euler",
                    .sigmas = {1},
                    .inputs = folder_ + "/inputs.safetensors",
                    .decode = false,
                    .output = folder_ + "/ours.safetensors"};
    if (!sparsity_.empty()) request.attention_blocks = "regrouped";
    if (!sparsity_.empty() && sparsity_ != "sparse") request.attention_density = std::stod(sparsity_);
    const Report report = pipeline_.generate(request);
    if (report.attention) std::cerr << "  sparse attention reached a density of " << report.attention->density << '\n';
    const Report::Operation attention = std::ranges::max(report.operations, {}, [](const Report::Operation& operation) {
      return operation.name.starts_with("linear") ? 0 : operation.flops;
    });
    print(report.seconds.denoise, report.plan.networks.at(0).flops, attention.flops / attention.seconds);
  }

  // The peer's time has no writing of a file, so only the round that warms up has any.
  void decode(bool writes) {
    const Report report =
        pipeline_.decode(folder_ + "/latents.safetensors", {.output = writes ? folder_ + "/ours.safetensors" : ""});
    print(report.seconds.decode, report.plan.networks.at(0).flops);
  }

  // The block is timed with the rest of its step. The prompt's video is as small as can be.
  void one_ltx_step() {
    const bool block = workload_ == "ltx-block";
    const Report report = pipeline_.generate({.prompt = kPrompt,
                                              .width = block ? 768 : 32,
                                              .height = block ? 512 : 32,
                                              .frames = block ? 25 : 1,
                                              .sigmas = {1},
                                              .decode = false,
                                              .output = folder_ + "/ours.safetensors"});
    block ? print(report.seconds.denoise, report.plan.networks.back().flops) : print(report.seconds.text, 0);
  }

  void one_h3_step() {
    const Report report = pipeline_.generate({.prompt = kPrompt,
                                              .width = size_[0],
                                              .height = size_[1],
                                              .frames = size_[2],
                                              .steps = 1,
                                              .decode = false,
                                              .output = folder_ + "/ours.safetensors"});
    print(report.seconds.denoise, report.plan.networks.back().flops);
  }

  // A fused swap includes reading the LoRA's file, as the peer's does. A side branch is registered beforehand.
  void swap(size_t next) {
    const auto start = std::chrono::steady_clock::now();
    if (workload_ == "fused-swap") {
      pipeline_.remove_adapter(adapters_[next]);
      adapters_[next] = add(next);
    }
    pipeline_.bind({{adapters_[next]}});
    print(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(), 0);
  }

  std::string workload_;
  std::string folder_;
  Pipeline pipeline_;
  std::vector<Adapter> adapters_;
  std::string sparsity_;
  std::array<int64_t, 3> size_{832, 480, 9};
};

}  // namespace

int main(int argc, char** argv) try {
  Worker worker({argv + 1, argv + argc});
  size_t turn = 0;
  for (std::string line; std::getline(std::cin, line);) worker.run(turn++);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
