#pragma once

#include <map>
#include <vector>

#include "adapters/adapter_file.h"
#include "adapters/keys.h"
#include "adapters/stated_scale.h"

namespace mutoscope {

// Collects one layer's tensors, and works out the changes that they stand for. Refusals name the file and the layer.
class LayerReader {
 public:
  LayerReader(const File& file, const StatedScale& stated, const std::string& layer);

  void add(const Key& key, const Tensor& tensor);
  bool has_only_alpha() const { return tensors_.size() == 1 && has(Role::alpha); }
  void read(std::vector<Change>& changes) const;
  void check_values() const;

 private:
  [[noreturn]] void refuse(std::string_view cause) const;
  bool has(Role role) const { return tensors_.contains(role); }
  bool has_any(Role first, Role last) const { return tensors_.lower_bound(first) != tensors_.upper_bound(last); }
  const Tensor& factor(Role role) const;
  Factors pair(const Tensor& up, const Tensor& down) const;
  Factors through_core(const Tensor& up, const Tensor& core, const Tensor& down) const;
  Factors lycoris_pair(Role up, Role down, Role core) const;
  float number(Role role) const;
  float scale(int64_t rank) const;

  std::vector<Delta> products() const;
  Delta low_rank() const;
  Delta hadamard() const;
  Delta kronecker() const;
  void transpose(Delta& delta, Delta::Transposed reason) const;
  void add_magnitude(Delta& delta) const;
  Shape padded_shape() const;

  const File& file_;
  const StatedScale& stated_;
  KeyStyle style_;
  bool magnitude_is_pefts_ = false;
  std::map<Role, Tensor> tensors_;
};

}  // namespace mutoscope
