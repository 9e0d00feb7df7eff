#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <string>

#include "core/tensor.h"
#include "formats/checkpoint.h"
#include "mutoscope/pipeline.h"

namespace mutoscope {

using Tensors = std::map<std::string, Tensor>;

// A path under tests/.
std::string test_path(const std::string& relative);
Tensors load_tensors(const std::string& path);
// The bytes of a safetensors file.
std::string serialize(const Tensors& tensors, const Metadata& metadata = {});
Checkpoint checkpoint_of(const Tensors& tensors);

std::vector<float> values_of(const Tensor& tensor);
// The norm of the difference over the norm of `expected`. Infinite if the shapes differ.
double relative_error(const Tensor& actual, const Tensor& expected);
// Passes if `action` throws an InputError whose message contains `words`.
testing::AssertionResult is_refused(const std::function<void()>& action, std::string_view words);

double planned_flops(const Report& report);
double done_flops(const Report& report);

class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  // Returns the file's path.
  std::string write(const std::string& name, std::string_view contents) const;

 private:
  std::string path_;
};

}  // namespace mutoscope
