// It stands between the program and ggml, and is steered by these variables:
//   SPY_LOG       Each transfer and operation adds a line to this file.
//   SPY_SPOILS    An operation that has this line in the log gives wrong results.
//   SPY_FAILS     The device fails after this many downloads.
//   SPY_BYTES     The device refuses to hold more than this.
//   SPY_GPU       The machine seems to have a GPU's driver, and ggml's devices go by this description.
#include <dlfcn.h>
#include <fcntl.h>
#include <ggml-backend.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <string>

namespace {

template <typename Function>
Function* real(Function* /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

void log_line(const std::string& line) {
  if (!variable("SPY_LOG").empty()) std::ofstream(variable("SPY_LOG"), std::ios::app) << line << '\n';
}

int& downloads() {
  static int count = 0;
  return count;
}

int64_t& held_bytes() {
  static int64_t bytes = 0;
  return bytes;
}

}  // namespace

void ggml_backend_tensor_set(ggml_tensor* tensor, const void* data, size_t offset, size_t size) {
  log_line("upload");
  real(ggml_backend_tensor_set, __func__)(tensor, data, offset, size);
}

void ggml_backend_tensor_get(const ggml_tensor* tensor, void* data, size_t offset, size_t size) {
  log_line("download");
  downloads() += 1;
  real(ggml_backend_tensor_get, __func__)(tensor, data, offset, size);
}

ggml_status ggml_backend_graph_compute(ggml_backend_t backend, ggml_cgraph* cgraph) {
  for (int i = 0; i < ggml_graph_n_nodes(cgraph); ++i) {
    ggml_tensor* node = ggml_graph_node(cgraph, i);
    if (node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_FLASH_ATTN_EXT) continue;
    const std::string line =
        node->op == GGML_OP_MUL_MAT ? std::string("matmul-") + ggml_type_name(node->src[0]->type) : "flash";
    log_line(line);
    if (line == variable("SPY_SPOILS")) node->op = GGML_OP_NONE;
  }
  if (std::to_string(downloads()) == variable("SPY_FAILS")) throw std::runtime_error("ErrorDeviceLost");
  return real(ggml_backend_graph_compute, __func__)(backend, cgraph);
}

ggml_backend_buffer_t ggml_backend_buft_alloc_buffer(ggml_backend_buffer_type_t buft, size_t size) {
  const int64_t wanted = held_bytes() + static_cast<int64_t>(size);
  if (!variable("SPY_BYTES").empty() && wanted > std::stoll(variable("SPY_BYTES"))) return nullptr;
  held_bytes() = wanted;
  return real(ggml_backend_buft_alloc_buffer, __func__)(buft, size);
}

void ggml_backend_buffer_free(ggml_backend_buffer_t buffer) {
  if (buffer != nullptr) held_bytes() -= static_cast<int64_t>(ggml_backend_buffer_get_size(buffer));
  real(ggml_backend_buffer_free, __func__)(buffer);
}

const char* ggml_backend_dev_description(ggml_backend_dev_t device) {
  const char* description = std::getenv("SPY_GPU");
  return description != nullptr ? description : real(ggml_backend_dev_description, __func__)(device);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
int access(const char* path, int mode) noexcept {
  return std::string(path) == "/dev/dxg" && !variable("SPY_GPU").empty() ? 0 : faccessat(AT_FDCWD, path, mode, 0);
}
