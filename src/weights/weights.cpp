#include "weights/weights.h"

#include <algorithm>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

constexpr std::string_view kMismatch =
    ". The weights are not those that config.json describes; check that they are for this model";

}  // namespace

const Tensor& Weight::tensor() {
  load();
  return tensor_;
}

const Packed& Weight::packed() {
  load();
  return *packed_;
}

void Weight::load() {
  if (is_loaded()) return;
  set_.ops().check_for_stop();
  Backend& backend = set_.ops().backend();
  const DType dtype = declaration_.dtype;
  switch (declaration_.form) {
    case Declaration::Form::plain: tensor_ = set_.ops().upload(host_values(), dtype); break;
    case Declaration::Form::filter: packed_ = backend.pack_filter(host_values(), dtype); break;
    case Declaration::Form::matrix:
      packed_ = builder_ && !declaration_.transform ? backend.pack_patched(builder_(), dtype)
                                                    : backend.pack_matrix(host_values(), dtype);
      break;
  }
  set_.drop_pages(declaration_.layout);
}

Tensor Weight::host_values() const {
  Backend& backend = set_.ops().backend();
  if (!backend.computes()) return Tensor::placeholder(declaration_.shape);
  Tensor values =
      builder_ ? backend.to_host(backend.sum_patched(builder_(), DType::f32)) : set_.read(declaration_.layout);
  if (declaration_.transform) values = declaration_.transform(values);
  return values.shape() == declaration_.shape ? values : values.reshape(declaration_.shape);
}

void Weight::release() {
  tensor_ = {};
  packed_.reset();
}

void Weight::build_with(Builder builder) {
  builder_ = std::move(builder);
  release();
}

Weight& WeightSet::declare(Declaration declaration) {
  for (const Piece& piece : declaration.layout) claim(piece);
  return weights_.emplace_back(*this, std::move(declaration));
}

void WeightSet::claim(const Piece& piece) {
  const auto found = checkpoint_.tensors.find(piece.name);
  if (found == checkpoint_.tensors.end()) {
    throw InputError(concat(checkpoint_.name, ": the tensor ", quote(piece.name), " is missing", kMismatch));
  }
  const StoredTensor& stored = found->second;
  if (stored.shape != piece.shape) {
    stored.file.refuse(concat(quote(piece.name), " has the shape ", to_string(stored.shape), ", not ",
                              to_string(piece.shape), kMismatch));
  }
  if (!is_compute_type(stored.dtype) && stored.dtype != DType::f64) {
    stored.file.refuse(concat(quote(piece.name), " is ", name_of(stored.dtype),
                              ", and quantised weights are not supported. Use an f32, f16 or bf16 checkpoint"));
  }
  claimed_.insert(piece.name);
}

void WeightSet::refuse_unclaimed(const std::function<bool(std::string_view)>& is_spare) const {
  std::vector<std::string> strangers;
  for (const auto& [name, tensor] : checkpoint_.tensors) {
    if (!claimed_.contains(name) && !is_spare(name)) strangers.push_back(name);
  }
  if (strangers.empty()) return;
  throw InputError(concat(checkpoint_.name, ": the model has no place for ", quote(strangers[0]),
                          strangers.size() > 1 ? concat(" and ", strangers.size() - 1, " more tensors") : "",
                          kMismatch));
}

Tensor WeightSet::read(const Layout& layout) const {
  if (!ops_.backend().computes()) return Tensor::placeholder(shape_of(layout));
  return lay_out(layout, [this](const Piece& piece) { return checkpoint_.tensors.at(piece.name).view(); });
}

void WeightSet::drop_pages(const Layout& layout) const {
  for (const Piece& piece : layout) checkpoint_.tensors.at(piece.name).drop_pages();
}

void WeightSet::load(const std::function<void(double)>& progress) {
  const auto total = static_cast<double>(bytes());
  int64_t done = 0;
  for (Weight& weight : weights_) {
    done += weight.bytes();
    if (weight.is_loaded()) continue;
    weight.load();
    progress(static_cast<double>(done) / total);
  }
}

void WeightSet::release() {
  for (Weight& weight : weights_) weight.release();
}

int64_t WeightSet::bytes() const {
  int64_t total = 0;
  for (const Weight& weight : weights_) total += weight.bytes();
  return total;
}

int64_t WeightSet::loaded_bytes() const {
  int64_t total = 0;
  for (const Weight& weight : weights_) total += weight.is_loaded() ? weight.bytes() : 0;
  return total;
}

int64_t WeightSet::staging_bytes() const {
  int64_t largest = 0;
  for (const Weight& weight : weights_) largest = std::max(largest, element_count(weight.declaration().shape));
  return 2 * largest * size_of(DType::f32);  // the file's pages and one copy
}

Scope Scope::operator/(std::string_view name) const {
  Scope inner = *this;
  inner.name_ += concat(name_.empty() ? "" : ".", name);
  return inner;
}

Weight& Scope::plain(Shape stored, Shape held) const {
  return weights_->declare({.layout = {Piece::whole(name_, std::move(stored))}, .shape = std::move(held)});
}

}  // namespace mutoscope
