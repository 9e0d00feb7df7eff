#include "ranks/group.h"

#include <cstring>

namespace mutoscope {
namespace {

void broadcast_bytes(Group& group, void* bytes, size_t count) {
  const Tensor buffer = Tensor::empty({static_cast<int64_t>(count)}, DType::u8);
  std::memcpy(buffer.data(), bytes, count);
  group.broadcast(buffer);
  std::memcpy(bytes, buffer.data(), count);
}

}  // namespace

void Group::all_to_all(const Tensor& x, const Tensor& y) {
  if (size_ == 1 && !x.is_placeholder()) copy_elements(x, y);
}

std::string first_ranks_text(Group& group, const std::string& own) {
  if (group.size() == 1) return own;
  size_t length = own.size();
  broadcast_bytes(group, &length, sizeof length);
  std::string text = own;
  text.resize(length);
  if (length > 0) broadcast_bytes(group, text.data(), length);
  return text;
}

int64_t first_ranks_number(Group& group, int64_t own) {
  if (group.size() > 1) broadcast_bytes(group, &own, sizeof own);
  return own;
}

void wait_for_all(Group& group) { group.sum(Tensor::zeros({1})); }

}  // namespace mutoscope
