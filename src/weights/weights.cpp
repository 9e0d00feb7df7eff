#include "weights/weights.h"

#include <algorithm>

#include "backends/eight_bit.h"
#include "backends/planning.h"
#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

constexpr std::string_view kMismatch =
    ". The weights are not those that config.json describes; check that they are for this model";

// GGUF has no way to tell leading axes of size 1 from none.
bool same_but_for_leading_ones(const Shape& stored, const Shape& wanted) {
  if (stored.empty() || stored.size() > wanted.size()) return false;
  Shape padded(wanted.size() - stored.size(), 1);
  padded.insert(padded.end(), stored.begin(), stored.end());
  return padded == wanted;
}

// The piece's rows alone, in f32. It is changed to take all of those.
Tensor decode_rows_of(const StoredTensor& stored, Piece& piece) {
  const Tensor rows = Tensor::empty({piece.row_count(), element_count(piece.shape) / piece.shape[0]});
  for (int64_t row = 0; const auto& [start, count] : piece.rows) {
    stored.decode_rows(start, rows.slice(0, row, row + count));
    row += count;
  }
  piece.shape = rows.shape();
  piece.rows = {{0, rows.size(0)}};
  return rows;
}

// The host copies a weight that is not one aligned run of its file, unless a GPU takes its pieces one by one.
void count_reading(const Layout& layout, const Checkpoint& checkpoint, PlanningBackend& planning) {
  for (const Piece& piece : layout) {
    const StoredTensor& stored = checkpoint.tensors.at(piece.name);
    const double bytes = static_cast<double>(stored.bytes()) * static_cast<double>(piece.row_count()) /
                         static_cast<double>(std::max<int64_t>(piece.shape[0], 1));
    planning.count_bytes(Task::Kind::read_file, bytes);
    // A trial's source and result are in the processor's cache, and a real weight's are not.
    planning.count_bytes(Task::Kind::read_memory, 2 * bytes);
    const bool is_cut = piece.rows.size() > 1 || (layout.size() > 1 && planning.place() == Place::host);
    if (!stored.is_quantized() && (is_cut || stored.offset % size_of(stored.dtype) != 0))
      planning.count_bytes(Task::Kind::join, bytes);
  }
}

}  // namespace

Weight::Weight(const WeightSet& set, Declaration declaration) : set_(set), declaration_(std::move(declaration)) {
  if (declaration_.form == Declaration::Form::matrix && !declaration_.transform)
    outline_ = QuantizedMatrix::outline(declaration_.layout, set.checkpoint());
  if (outline_) holding_ = Holding::encoded;
}

int64_t Weight::bytes() const {
  if (declaration_.transient) return 0;
  if (outline_ && holding_ != Holding::packed) return outline_->bytes;
  const Shape& shape = declaration_.shape;
  return eight_bit_ ? EightBitMatrix::bytes_for(shape) : element_count(shape) * size_of(declaration_.dtype);
}

// These are the file's pages and one copy.
int64_t Weight::staging_bytes() const {
  return 2 *
         (outline_ && stays_quantized() ? outline_->bytes : element_count(declaration_.shape) * size_of(DType::f32));
}

void Weight::round_to(DType format) {
  const Shape& shape = declaration_.shape;
  if (declaration_.form != Declaration::Form::matrix || declaration_.sensitive || shape[1] > eight_bit::kMostDepth)
    return;
  if (outline_ && outline_->holds_integers && format == DType::i8) {
    // A file's integers are never rounded again. Those that can't be multiplied as they are stay in the wide type.
    multiplies_as_stored_ = outline_->multiplies_as_stored;
    if (multiplies_as_stored_ && !outline_->has_small_codes) holding_ = Holding::integers;
    return;
  }
  eight_bit_ = format;
  // One that is smaller in its file stays so, and is rounded for each matmul.
  if (outline_ && outline_->bytes >= element_count(shape)) holding_ = Holding::packed;
}

const Tensor& Weight::tensor() {
  load();
  return held_.tensor;
}

const Packed& Weight::packed() {
  load();
  return *held_.packed;
}

// An adapter that can't be a side branch is added anew each time, so the memory is still what was planned.
std::shared_ptr<const Packed> Weight::matrix() {
  std::shared_ptr<const Packed> matrix = decoded_.lock();
  if (matrix) return matrix;
  load();
  matrix = held_.packed;
  if (held_.quantized) matrix = builder_ ? pack_matrix() : unpack(*held_.quantized);
  if (held_.quantized && builder_) finish_reading();
  if (declaration_.transient) release();
  decoded_ = matrix;
  return matrix;
}

std::unique_ptr<Packed> Weight::pack_matrix() const {
  // The back end decodes far faster than the host's plain code.
  if (outline_ && !builder_) return unpack(read_quantized(QuantizedMatrix::Life::brief));
  Backend& backend = set_.ops().backend();
  // A GPU joins the pieces and rounds them without the host's help.
  const bool by_parts = !declaration_.transform && (backend.place() == Place::device || (builder_ && !eight_bit_));
  if (eight_bit_) {
    return backend.pack_eight_bit(by_parts ? backend.sum_patched(parts(), DType::f32) : host_values(), *eight_bit_,
                                  declaration_.dtype);
  }
  return by_parts ? backend.pack_patched(parts(), declaration_.dtype)
                  : backend.pack_matrix(host_values(), declaration_.dtype);
}

std::vector<PatchedRows> Weight::parts() const {
  if (builder_) return builder_();
  Layout pieces = declaration_.layout;
  std::ranges::sort(pieces, {}, &Piece::destination);
  std::vector<PatchedRows> parts;
  for (const Piece& piece : pieces) parts.push_back({set_.read_alone(piece)});
  return parts;
}

std::unique_ptr<Packed> Weight::unpack(const QuantizedMatrix& matrix) const {
  if (multiplies_as_stored_) return matrix.pack_integers(declaration_.dtype);
  Backend& backend = set_.ops().backend();
  if (eight_bit_) return backend.pack_eight_bit(matrix.decode(DType::f32), *eight_bit_, declaration_.dtype);
  if (std::unique_ptr<Packed> blocks = matrix.as_blocks(declaration_.dtype)) return blocks;
  return backend.adopt_matrix(matrix.decode(declaration_.dtype));
}

QuantizedMatrix Weight::read_quantized(QuantizedMatrix::Life life) const {
  return {set_.ops(), declaration_.layout, set_.checkpoint(),
          [this](const Piece& piece) { return set_.read_alone(piece); }, life};
}

void Weight::load() {
  if (is_loaded()) return;
  set_.ops().check_for_stop();
  if (parked_) {
    held_ = parked_->fetch();
    return;
  }
  Backend& backend = set_.ops().backend();
  const DType dtype = declaration_.dtype;
  const PlanningBackend::Loading counted(backend, set_.checkpoint().tensors.at(declaration_.layout.at(0).name).dtype);
  set_.prepare(declaration_.layout);
  switch (declaration_.form) {
    case Declaration::Form::plain: held_.tensor = set_.ops().upload(host_values(), dtype); break;
    case Declaration::Form::filter: held_.packed = backend.pack_filter(host_values(), dtype); break;
    case Declaration::Form::stack: held_.packed = backend.pack_stack(host_matrices(), dtype); break;
    case Declaration::Form::matrix:
      if (holding_ == Holding::encoded || (holding_ == Holding::integers && builder_)) {
        held_.quantized.emplace(read_quantized(QuantizedMatrix::Life::kept));
      } else {
        held_.packed = pack_matrix();
      }
      break;
  }
  finish_reading();
}

void Weight::finish_reading() try {
  set_.finish_reading(declaration_.layout);
  for (const File& file : builder_files_) file.finish_reading();
} catch (const FileChanged&) {
  release();
  throw;
}

Tensor Weight::host_values() const {
  Backend& backend = set_.ops().backend();
  if (!backend.computes()) return Tensor::placeholder(declaration_.shape);
  Tensor values =
      builder_ ? backend.to_host(backend.sum_patched(builder_(), DType::f32)) : set_.read(declaration_.layout);
  if (declaration_.transform) values = declaration_.transform(values);
  return values.shape() == declaration_.shape ? values : values.reshape(declaration_.shape);
}

std::vector<Tensor> Weight::host_matrices() const {
  if (builder_) throw std::logic_error("a stack takes no LoRAs");
  std::vector<Tensor> matrices;
  for (const Piece& piece : declaration_.layout) matrices.push_back(set_.read_alone(piece));
  return matrices;
}

void Weight::release() {
  end_turn();
  parked_.reset();
}

bool Weight::park() {
  if (held_ && !parked_) parked_ = ParkedWeight::of(set_.ops().backend(), held_);
  return parked_ || !held_;
}

void Weight::end_turn() {
  was_used_ = is_loaded();
  held_ = {};
  decoded_.reset();
}

void Weight::prefetch() const {
  if (parked_ && was_used_ && !held_) parked_->prefetch();
}

void Weight::build_with(Builder builder, std::vector<File> files) {
  builder_files_ = std::move(files);
  builder_ = std::move(builder);
  release();
}

HeadShare WeightSet::share_heads(int64_t heads, int64_t key_heads) {
  most_heads_ = std::max(most_heads_, heads);
  return ranks_.heads(heads, key_heads);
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
  StoredTensor& stored = found->second;
  if ((is_integer(stored.dtype) && !stored.is_quantized()) || stored.dtype == DType::f8_e8m0) {
    stored.file.refuse(
        concat(quote(piece.name), " is ", name_of(stored.dtype),
               " with no scale, which is not supported. Use a bf16, fp8, int8 ConvRot, nvfp4 or GGUF file"));
  }
  // Only the model knows how much of a padded matrix is its own.
  if (stored.is_padded_from(piece.shape)) stored.shape = piece.shape;
  if (!same_but_for_leading_ones(stored.shape, piece.shape) || (stored.scales && stored.shape != piece.shape)) {
    stored.file.refuse(concat(quote(piece.name), " has the shape ", to_string(stored.shape), ", not ",
                              to_string(piece.shape), kMismatch));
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
  Layout pieces = layout;
  std::map<const Piece*, Tensor> sources;
  for (Piece& piece : pieces) {
    const StoredTensor& stored = checkpoint_.tensors.at(piece.name);
    sources[&piece] = stored.is_encoded() ? decode_rows_of(stored, piece) : stored.view();
  }
  return lay_out(pieces, [&sources](const Piece& piece) { return sources.at(&piece); });
}

Tensor WeightSet::read_alone(Piece piece) const {
  piece.destination = 0;
  return read({piece});
}

Tensor WeightSet::decode_alone(Piece piece) const {
  piece.destination = 0;
  if (ops_.backend().place() == Place::host || !QuantizedMatrix::outline({piece}, checkpoint_)) return read({piece});
  return QuantizedMatrix(ops_, {piece}, checkpoint_, {}, QuantizedMatrix::Life::brief).decode(DType::f32);
}

Tensor WeightSet::read_floats(const Piece& piece) const {
  prepare({piece});
  Tensor values = convert(read({piece}), DType::f32);
  finish_reading({piece});
  return values;
}

Tensor WeightSet::upload_rows(Piece table, std::span<const int64_t> rows) const {
  table.rows.clear();
  for (const int64_t row : rows) table.rows.push_back({row, 1});
  prepare({table});
  Tensor values = ops_.upload(read({table}));
  finish_reading({table});
  return values;
}

void WeightSet::prepare(const Layout& layout) const {
  if (PlanningBackend* planning = PlanningBackend::of(ops_.backend())) count_reading(layout, checkpoint_, *planning);
  if (!ops_.backend().computes()) return;
  for (const Piece& piece : layout) checkpoint_.tensors.at(piece.name).file.prepare(ops_.stop());
}

void WeightSet::finish_reading(const Layout& layout) const {
  if (!ops_.backend().computes()) return;
  for (const Piece& piece : layout) checkpoint_.tensors.at(piece.name).finish_reading();
}

void WeightSet::add_block(size_t first_weight, bool sensitive) {
  blocks_.push_back({first_weight, weights_.size()});
  const std::optional<DType> format = ops_.eight_bit();
  if (!format || sensitive) return;
  for (size_t i = first_weight; i < weights_.size(); ++i) weights_[i].round_to(*format);
}

int64_t WeightSet::block_bytes(int64_t block) const {
  int64_t total = 0;
  for (size_t i = blocks_[block].first; i < blocks_[block].end; ++i) total += weights_[i].bytes();
  return total;
}

void WeightSet::load(const std::function<void(double)>& progress) {
  std::vector<bool> stays(weights_.size(), true);
  const int64_t total = bytes() - streamed_bytes();
  for (int64_t block = 0; block < block_count(); ++block) {
    if (streams(block)) std::fill(stays.begin() + blocks_[block].first, stays.begin() + blocks_[block].end, false);
  }
  int64_t done = 0;
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (!stays[i] || weights_[i].declaration().transient) continue;
    done += weights_[i].bytes();
    if (weights_[i].is_loaded()) continue;
    weights_[i].load();
    progress(static_cast<double>(done) / static_cast<double>(total));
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
  for (const Weight& weight : weights_) largest = std::max(largest, weight.staging_bytes());
  return largest;
}

Scope Scope::operator/(std::string_view name) const {
  Scope inner = *this;
  inner.name_ += concat(name_.empty() ? "" : ".", name);
  return inner;
}

Weight& Scope::plain(Shape stored, Shape held) const {
  return weights_->declare({.layout = {Piece::whole(name_, std::move(stored))}, .shape = std::move(held)});
}

Weight& Scope::part(const Share& share) const {
  return weights_->declare({.layout = {Piece::shared(name_, share)}, .shape = {share.count}});
}

Weight& Scope::rewritten(const Shape& shape, float (*change)(float)) const {
  const auto transform = [change](const Tensor& stored) {
    Tensor values = convert(stored, DType::f32);
    for (float& value : values.floats()) value = change(value);
    return values;
  };
  return weights_->declare({.layout = {Piece::whole(name_, shape)}, .shape = shape, .transform = transform});
}

Weight& Scope::filter(Shape stored, Shape held, DType dtype) const {
  return weights_->declare({.layout = {Piece::whole(name_, std::move(stored))},
                            .shape = std::move(held),
                            .form = Declaration::Form::filter,
                            .dtype = dtype});
}

}  // namespace mutoscope
