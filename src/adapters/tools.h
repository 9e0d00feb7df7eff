#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "adapters/base_model.h"

// The LoRA tools. They need no pipeline, so they serve any model. Each checks all of its input first,
// and its output appears whole or not at all. docs/loras.md describes them.
namespace mutoscope {

struct WeightedAdapter {
  AdapterFile adapter;
  float strength = 1;
  NetworkKind aim = NetworkKind::transformer;  // one expert or both, for baking
};

struct ToolOptions {
  KnownNames known_names;
  std::string output;
  bool allow_unmatched = false;
  int threads = 0;  // for baking; 0 for one on each core
  std::function<void(const std::string&)> note = [](const std::string&) {};
};

constexpr int64_t kAnyRank = std::numeric_limits<int64_t>::max();

struct ToolResult {
  int64_t layers = 0;   // changed or written
  int64_t tensors = 0;  // in the output
  // Relative errors from limiting the rank: over all factored layers, and of the worst.
  double error = 0;
  double worst_error = 0;
  std::string worst_layer;
};

ToolResult bake(Ops& ops, const BaseModel& model, const std::vector<WeightedAdapter>& adapters,
                const ToolOptions& options);
ToolResult merge(Ops& ops, const std::vector<WeightedAdapter>& adapters, const std::optional<BaseModel>& model,
                 int64_t most_rank, DType dtype, const ToolOptions& options);
// `dialect` is "comfy", "kohya", "diffusers" or "peft".
ToolResult convert_adapter(Ops& ops, const AdapterFile& adapter, const std::optional<BaseModel>& model,
                           const std::string& dialect, const ToolOptions& options);
ToolResult extract(Ops& ops, const BaseModel& base, const BaseModel& tuned, int64_t most_rank,
                   const ToolOptions& options);

// Refuses or notes what fits nothing. It comes after all are matched, since a wrong shape is the likelier cause.
void report_unmatched(const std::vector<WeightedAdapter>& adapters, const std::vector<ModelMatch>& matches,
                      const ToolOptions& options);
// Throws after a stop, or if a file that the output is made from has changed.
void check_sources(const Ops& ops, const std::vector<WeightedAdapter>& adapters, const std::optional<BaseModel>& model);
// The paths that an output must not overwrite.
std::vector<std::string> files_of(const std::vector<WeightedAdapter>& adapters, const std::optional<BaseModel>& model);

}  // namespace mutoscope
