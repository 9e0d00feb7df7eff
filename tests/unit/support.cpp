#include "support.h"

#include <cmath>
#include <filesystem>
#include <fstream>

namespace mutoscope {

std::string test_path(const std::string& relative) { return TESTS_FOLDER "/" + relative; }

Tensors load_tensors(const std::string& path) {
  Tensors tensors;
  for (const auto& [name, stored] : read_safetensors(File::open(path)).tensors) tensors[name] = stored.view();
  return tensors;
}

std::string serialize(const Tensors& tensors, const Metadata& metadata) {
  std::vector<TensorEntry> entries;
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    entries.push_back({name, tensor.shape(), tensor.dtype()});
    data.append(reinterpret_cast<const char*>(convert(tensor, tensor.dtype()).data()), tensor.bytes());
  }
  return safetensors_header(entries, metadata) + data;
}

Checkpoint checkpoint_of(const Tensors& tensors) {
  return {"test.safetensors", read_safetensors(File::in_memory("test.safetensors", serialize(tensors))).tensors};
}

std::vector<float> values_of(const Tensor& tensor) {
  const Tensor values = convert(tensor, DType::f32);
  return {values.floats().begin(), values.floats().end()};
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return INFINITY;
  const std::vector<float> got = values_of(actual);
  const std::vector<float> wanted = values_of(expected);
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    error += std::pow(double{got[i]} - wanted[i], 2);
    size += std::pow(double{wanted[i]}, 2);
  }
  return std::sqrt(error / size);
}

testing::AssertionResult is_refused(const std::function<void()>& action, std::string_view words) {
  try {
    action();
  } catch (const InputError& error) {
    if (std::string_view(error.what()).find(words) != std::string_view::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "\"" << error.what() << "\" lacks \"" << words << "\"";
  }
  return testing::AssertionFailure() << "nothing was refused; expected \"" << words << "\"";
}

double planned_flops(const Report& report) {
  double flops = 0;
  for (const Plan::Network& network : report.plan.networks) flops += network.flops;
  return flops;
}

double done_flops(const Report& report) {
  double flops = 0;
  for (const Report::Operation& operation : report.operations) flops += operation.flops;
  return flops;
}

TemporaryFolder::TemporaryFolder() : path_(testing::TempDir() + "mutoscope-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("no temporary folder");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(const std::string& name, std::string_view contents) const {
  std::string path = path_ + "/" + name;
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

}  // namespace mutoscope
