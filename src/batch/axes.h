#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "batch/swept_loras.h"
#include "mutoscope/batch.h"

namespace mutoscope {

// An Axis is a sweep, or a batch's prompts, after its name and its values have been read.
struct Axis {
  struct Value {
    std::string label;
    nlohmann::ordered_json form = nlohmann::ordered_json::object();  // A value of a row is in the form of a job.
    std::vector<Lora> added;                                         // A value may instead add a LoRA.
    std::string strengths;                                           // Or it is the strengths of `lora`.
  };

  std::string name;
  bool reopens = false;  // Each value needs a pipeline of its own.
  std::optional<SweptLora> lora;
  std::vector<Value> values;
};

// The first axis changes slowest. Seeds that count up are not among the axes.
std::vector<Axis> axes_of(const Setup& setup, const Batch& batch);

}  // namespace mutoscope
